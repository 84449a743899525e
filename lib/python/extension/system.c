/* Calls of the C library that Python does not always provide, or only slowly. */
#include "native.h"

#include <malloc.h>
#include <sys/mman.h>

#include "base/error.h"

/* The C library's environment, which os.environ does not follow. */
static PyObject *native_environment(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyObject *entries = PyList_New(0);
    for (char **variable = environ; entries && variable && *variable; variable++) {
        PyObject *entry = PyBytes_FromString(*variable);
        if (!entry || PyList_Append(entries, entry) < 0)
            Py_CLEAR(entries);
        Py_XDECREF(entry);
    }
    return entries;
}

/* Conda's builds of Python have no os.memfd_create(). */
static PyObject *native_anonymous_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    int fd = memfd_create("rankrun-spawn", MFD_CLOEXEC);
    if (fd < 0)
        return raise_status(error_system("cannot make an anonymous file"));
    PyObject *number = PyLong_FromLong(fd);
    if (!number)
        close(fd);
    return number;
}

static PyObject *native_trim_heap(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    malloc_trim(0);
    return Py_NewRef(Py_None);
}

static PyObject *native_copy(PyObject *Py_UNUSED(module), PyObject *args)
{
    enum {
        LEAST_BYTES_WITHOUT_GIL = 1 << 16
    };
    void *to, *from;
    Py_ssize_t size_bytes;
    if (!PyArg_ParseTuple(args, "O&O&n", convert_address, &to, convert_address, &from, &size_bytes))
        return NULL;
    PyThreadState *thread = size_bytes >= LEAST_BYTES_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    memcpy(to, from, (size_t)size_bytes);
    if (thread)
        PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *native_address_of(PyObject *Py_UNUSED(module), PyObject *bytes)
{
    char *start = PyByteArray_Check(bytes) ? PyByteArray_AsString(bytes) : PyBytes_AsString(bytes);
    return start ? PyLong_FromVoidPtr(start) : NULL;
}

PyMethodDef system_functions[] = {
    {"environment", native_environment, METH_NOARGS, NULL},
    {"anonymous_file", native_anonymous_file, METH_NOARGS, NULL},
    {"copy", native_copy, METH_VARARGS, NULL},
    {"address_of", native_address_of, METH_O, NULL},
    {"trim_heap", native_trim_heap, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
