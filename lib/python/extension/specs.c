/* Turns a Python list of tuples into the specs of a new bundle. */
#include "native.h"

/* The spec's strings point into `entry`. Its shape is allocated, and the caller frees it. */
static bool spec_parse(PyObject *entry, rankrun_spec *spec)
{
    PyObject *shape;
    if (!PyArg_ParseTuple(entry, "sO&O!O&z", &spec->name, convert_dtype, &spec->dtype, &PyTuple_Type, &shape,
                          convert_address, &spec->data, &spec->tied_to))
        return false;
    spec->ndim = (int)PyTuple_Size(shape);
    int64_t *extents = calloc((size_t)spec->ndim + 1, sizeof *extents);
    spec->shape = extents;
    if (!extents)
        PyErr_NoMemory();
    for (int i = 0; extents && i < spec->ndim; i++)
        extents[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    return !PyErr_Occurred();
}

void spec_list_free(spec_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        free((void *)self->items[i].shape);
    free(self->items);
}

bool spec_list_parse(PyObject *entries, spec_list *result)
{
    size_t count = (size_t)PyList_Size(entries);
    result->items = calloc(count + 1, sizeof *result->items);
    bool ok = result->items != NULL;
    if (!ok)
        PyErr_NoMemory();
    for (; ok && result->count < count; result->count++)
        ok = spec_parse(PyList_GetItem(entries, (Py_ssize_t)result->count), &result->items[result->count]);
    return ok;
}
