/* Publishing bundles to the launcher's store, and looking them up. */
#include "native.h"

#include "base/rules.h"
#include "base/scoped.h"
#include "job/api.h"

/* The strings of a tuple, which owns them, and then NULL. Returns NULL with an exception set. */
static const char **strings_of(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **strings = calloc((size_t)count + 1, sizeof *strings);
    if (!strings)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; strings && i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &strings[i])) {
            free(strings);
            return NULL;
        }
    }
    return strings;
}

static PyObject *native_publish(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    bundle_handle *handle;
    PyObject *tuple;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "sO&O!I", &name, convert_bundle_handle, &handle, &PyTuple_Type, &tuple, &flags))
        return NULL;
    scoped_free const char **policies = strings_of(tuple);
    if (!policies)
        return NULL;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = rankrun_publish(joined_job, name, handle->bundle, policies, flags);
    return call_end(&call, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *native_lookup(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    int from;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "sii", &name, &from, &timeout_ms))
        return NULL;
    rankrun_bundle *bundle = NULL;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = rankrun_lookup(joined_job, name, from, timeout_ms, &bundle);
    return call_end(&call, status) ? bundle_handle_wrap(bundle) : NULL;
}

static PyObject *native_compare(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned round, value;
    int timeout_ms, other_rank = -1;
    if (!PyArg_ParseTuple(args, "IIi", &round, &value, &timeout_ms))
        return NULL;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = rankrun_compare(joined_job, round, value, timeout_ms, &other_rank);
    return call_end(&call, status) ? PyLong_FromLong(other_rank) : NULL;
}

static PyObject *native_matches(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *pattern, *name;
    return PyArg_ParseTuple(args, "ss", &pattern, &name) ? PyBool_FromLong(rules_match(pattern, name)) : NULL;
}

PyMethodDef store_functions[] = {
    {"publish", native_publish, METH_VARARGS, NULL},
    {"lookup", native_lookup, METH_VARARGS, NULL},
    {"compare", native_compare, METH_VARARGS, NULL},
    {"matches", native_matches, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
