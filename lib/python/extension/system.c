/* What the package needs of the system, and cannot count on from the os module. */
#include "native.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/openmp.h"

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

static void end_process(int exit_status, void *unused)
{
    (void)unused;
    fflush(NULL);
    openmp_remove_file(getpid());
    _exit(exit_status);
}

/* C's exit handlers run newest first, so those that are registered from here on still do. */
static PyObject *native_skip_earlier_exit_handlers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return on_exit(end_process, NULL) == 0 ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyMethodDef system_functions[] = {
    {"skip_earlier_exit_handlers", native_skip_earlier_exit_handlers, METH_NOARGS, NULL},
    {"environment", native_environment, METH_NOARGS, NULL},
    {"anonymous_file", native_anonymous_file, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
