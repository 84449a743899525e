/* Making, describing and saving bundles. Python holds each as a capsule around a bundle_handle. */
#include "native.h"

#include "base/scoped.h"
#include "job/api.h"
#include "job/specs.h"

static const char capsule_name[] = "rankrun.bundle";
static const char weak_capsule_name[] = "rankrun.weak_bundle";

static void bundle_handle_release_weak(bundle_handle *self)
{
    if (atomic_fetch_sub(&self->weak_references, 1) == 1)
        free(self);
}

void bundle_handle_release(bundle_handle *self)
{
    if (atomic_fetch_sub(&self->references, 1) > 1)
        return;
    rankrun_bundle_release(self->bundle);
    bundle_handle_release_weak(self);
}

static void capsule_destroy(PyObject *capsule)
{
    bundle_handle_release(PyCapsule_GetPointer(capsule, capsule_name));
}

static void weak_capsule_destroy(PyObject *capsule)
{
    bundle_handle_release_weak(PyCapsule_GetPointer(capsule, weak_capsule_name));
}

/* Takes over one reference, even when it fails. */
static PyObject *capsule_make(bundle_handle *self)
{
    PyObject *capsule = PyCapsule_New(self, capsule_name, capsule_destroy);
    if (!capsule)
        bundle_handle_release(self);
    return capsule;
}

PyObject *bundle_handle_wrap(rankrun_bundle *bundle)
{
    bundle_handle *self = malloc(sizeof *self);
    if (!self) {
        rankrun_bundle_release(bundle);
        return PyErr_NoMemory();
    }
    self->bundle = bundle;
    atomic_init(&self->references, 1);
    atomic_init(&self->weak_references, 1);
    return capsule_make(self);
}

int convert_bundle_handle(PyObject *capsule, void *result)
{
    bundle_handle *self = PyCapsule_GetPointer(capsule, capsule_name);
    *(bundle_handle **)result = self;
    return self != NULL;
}

static PyObject *native_downgrade(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bundle_handle *handle;
    if (!convert_bundle_handle(capsule, &handle))
        return NULL;
    PyObject *weak = PyCapsule_New(handle, weak_capsule_name, weak_capsule_destroy);
    if (weak)
        atomic_fetch_add(&handle->weak_references, 1);
    return weak;
}

static PyObject *native_upgrade(PyObject *Py_UNUSED(module), PyObject *weak)
{
    bundle_handle *handle = PyCapsule_GetPointer(weak, weak_capsule_name);
    if (!handle)
        return NULL;
    size_t seen = atomic_load(&handle->references);
    while (seen > 0)
        if (atomic_compare_exchange_weak(&handle->references, &seen, seen + 1))
            return capsule_make(handle);
    return Py_NewRef(Py_None);
}

static PyObject *native_create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *entries;
    rankrun_policy policy;
    int device;
    scoped(spec_list_free) spec_list specs = {0};
    if (!PyArg_ParseTuple(args, "O!O&i", &PyList_Type, &entries, convert_policy, &policy, &device) ||
        !spec_list_parse(entries, &specs))
        return NULL;
    rankrun_bundle *bundle = NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_bundle_create(specs.items, specs.count, policy, device, &bundle))
               ? bundle_handle_wrap(bundle)
               : NULL;
}

static PyObject *native_report_write(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *address;
    return convert_address(number, &address) ? PyBool_FromLong(rankrun_report_write(address)) : NULL;
}

static PyObject *offsets_describe(const table *layout)
{
    PyObject *offsets = PyDict_New();
    for (size_t i = 0; offsets && i < layout->tensor_count; i++) {
        PyObject *offset = PyLong_FromUnsignedLongLong(layout->entries[i].offset_bytes);
        if (!offset || PyDict_SetItemString(offsets, table_tensor(layout, i).name, offset) < 0)
            Py_CLEAR(offsets);
        Py_XDECREF(offset);
    }
    return offsets;
}

static PyObject *native_make_table(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *entries;
    scoped(spec_list_free) spec_list specs = {0};
    if (!PyArg_ParseTuple(args, "O!", &PyList_Type, &entries) || !spec_list_parse(entries, &specs))
        return NULL;
    scoped(table_free) table layout = {0};
    scoped_fd table_fd = -1;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = specs_lay_out(specs.items, specs.count, &layout, NULL, NULL);
    if (!call_end(&call, status == RANKRUN_OK ? table_export(&layout, &table_fd) : status))
        return NULL;
    PyObject *result =
        Py_BuildValue("iKN", table_fd, (unsigned long long)layout.group_bytes[0], offsets_describe(&layout));
    if (result)
        fd_take(&table_fd);
    return result;
}

static PyObject *native_load(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    rankrun_policy policy;
    int device;
    if (!PyArg_ParseTuple(args, "yO&i", &path, convert_policy, &policy, &device))
        return NULL;
    scoped(checkpoint_close) checkpoint file;
    blocking_call call;
    call_begin(&call);
    if (!call_end(&call, checkpoint_open(path, NULL, 0, &file)))
        return NULL;
    /* Level 2 is the caller of rankrun.load(). */
    if (file.warning && PyErr_WarnEx(PyExc_UserWarning, file.warning, 2) < 0)
        return NULL;
    rankrun_bundle *bundle = NULL;
    call_begin(&call);
    return call_end(&call, api_read_bundle(path, &file, policy, device, &bundle)) ? bundle_handle_wrap(bundle) : NULL;
}

static PyObject *native_save(PyObject *Py_UNUSED(module), PyObject *args)
{
    bundle_handle *handle;
    const char *path;
    if (!PyArg_ParseTuple(args, "O&y", convert_bundle_handle, &handle, &path))
        return NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_bundle_save(handle->bundle, path)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *shape_describe(const rankrun_tensor *tensor)
{
    PyObject *shape = PyTuple_New(tensor->ndim);
    for (int i = 0; shape && i < tensor->ndim; i++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *tensor_describe(const rankrun_tensor *tensor)
{
    return Py_BuildValue("sKKsNsi", tensor->name, (unsigned long long)(uintptr_t)tensor->data,
                         (unsigned long long)tensor->nbytes, rankrun_dtype_name(tensor->dtype), shape_describe(tensor),
                         rankrun_policy_name(tensor->policy), tensor->device);
}

static PyObject *native_describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bundle_handle *handle;
    if (!convert_bundle_handle(capsule, &handle))
        return NULL;
    size_t count = rankrun_bundle_count(handle->bundle);
    PyObject *tensors = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; tensors && i < count; i++) {
        PyObject *entry = tensor_describe(rankrun_bundle_at(handle->bundle, i));
        if (!entry || PyList_SetItem(tensors, (Py_ssize_t)i, entry) < 0)
            Py_CLEAR(tensors);
    }
    return tensors;
}

static PyObject *native_sender(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bundle_handle *handle;
    return convert_bundle_handle(capsule, &handle) ? PyLong_FromLong(rankrun_bundle_sender(handle->bundle)) : NULL;
}

PyMethodDef bundle_functions[] = {
    {"create", native_create, METH_VARARGS, NULL},
    {"load", native_load, METH_VARARGS, NULL},
    {"save", native_save, METH_VARARGS, NULL},
    {"describe", native_describe, METH_O, NULL},
    {"sender", native_sender, METH_O, NULL},
    {"downgrade", native_downgrade, METH_O, NULL},
    {"upgrade", native_upgrade, METH_O, NULL},
    {"make_table", native_make_table, METH_VARARGS, NULL},
    {"report_write", native_report_write, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
