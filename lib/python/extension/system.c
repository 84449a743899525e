/* System calls that Python's os module does not always provide. */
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

PyMethodDef system_functions[] = {
    {"environment", native_environment, METH_NOARGS, NULL},
    {"anonymous_file", native_anonymous_file, METH_NOARGS, NULL},
    {"trim_heap", native_trim_heap, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
