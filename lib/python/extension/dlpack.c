/* Exports a tensor as a DLPack capsule that keeps its bundle alive. The structures are those of DLPack's ABI. */
#include "native.h"

enum {
    DL_CPU = 1,
    DL_CUDA = 2,
    DL_UINT = 1,
    DL_FLAG_READ_ONLY = 1,
    DL_FLAG_IS_COPIED = 2
};

typedef struct {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t dtype_code;
    uint8_t dtype_bits;
    uint16_t dtype_lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A capsule points at one of the first two members. */
typedef struct {
    dl_legacy legacy;
    dl_versioned versioned;
    bundle_handle *handle;
    int64_t extents[]; /* the shape, then the strides */
} dl_export;

static const char legacy_name[] = "dltensor";
static const char versioned_name[] = "dltensor_versioned";

static void export_free(dl_export *self)
{
    bundle_handle_release(self->handle);
    free(self);
}

static void legacy_delete(dl_legacy *self)
{
    export_free(self->context);
}

static void versioned_delete(dl_versioned *self)
{
    export_free(self->context);
}

/* A consumer renames the capsule that it takes, and calls the deleter itself. */
static void capsule_destroy(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, legacy_name))
        legacy_delete(PyCapsule_GetPointer(capsule, legacy_name));
    else if (PyCapsule_IsValid(capsule, versioned_name))
        versioned_delete(PyCapsule_GetPointer(capsule, versioned_name));
}

static dl_export *export_create(bundle_handle *handle, const rankrun_tensor *source, uint8_t dtype_code)
{
    dl_export *self = malloc(sizeof *self + 2 * (size_t)source->ndim * sizeof *self->extents);
    if (!self)
        return NULL;
    bool on_gpu = source->device != RANKRUN_CPU;
    dl_tensor tensor = {.data = source->data,
                        .device_type = on_gpu ? DL_CUDA : DL_CPU,
                        .device_id = on_gpu ? source->device : 0,
                        .ndim = source->ndim,
                        .dtype_code = dtype_code,
                        .dtype_bits = (uint8_t)rankrun_dtype_bits(source->dtype),
                        .dtype_lanes = 1,
                        .shape = self->extents,
                        .strides = self->extents + source->ndim};
    /* Unsigned, since the dimensions of an empty tensor may multiply to anything. */
    uint64_t stride = 1;
    for (int i = source->ndim - 1; i >= 0; i--) {
        tensor.shape[i] = source->shape[i];
        tensor.strides[i] = (int64_t)stride;
        stride *= source->shape[i] > 0 ? (uint64_t)source->shape[i] : 1;
    }
    self->legacy = (dl_legacy){.tensor = tensor, .context = self, .deleter = legacy_delete};
    self->versioned = (dl_versioned){.major = 1,
                                     .minor = 1,
                                     .context = self,
                                     .deleter = versioned_delete,
                                     .flags = source->policy == RANKRUN_READONLY ? DL_FLAG_READ_ONLY : 0,
                                     .tensor = tensor};
    self->handle = handle;
    atomic_fetch_add(&handle->references, 1);
    return self;
}

static PyObject *capsule_make(bundle_handle *handle, const rankrun_tensor *source, int dtype_code, bool versioned,
                              bool is_copy)
{
    dl_export *exported = export_create(handle, source, (uint8_t)dtype_code);
    if (!exported)
        return PyErr_NoMemory();
    exported->versioned.flags |= is_copy ? DL_FLAG_IS_COPIED : 0;
    PyObject *capsule = versioned ? PyCapsule_New(&exported->versioned, versioned_name, capsule_destroy)
                                  : PyCapsule_New(&exported->legacy, legacy_name, capsule_destroy);
    if (!capsule)
        export_free(exported);
    return capsule;
}

static PyObject *native_export(PyObject *Py_UNUSED(module), PyObject *args)
{
    bundle_handle *handle;
    const char *name;
    int dtype_code;
    int versioned;
    int is_copy = false;
    if (!PyArg_ParseTuple(args, "O&sip|p", convert_bundle_handle, &handle, &name, &dtype_code, &versioned, &is_copy))
        return NULL;
    const rankrun_tensor *found = rankrun_bundle_find(handle->bundle, name);
    if (!found)
        return PyErr_Format(PyExc_KeyError, "%s", name);

    rankrun_tensor source = *found;
    int64_t nbytes = (int64_t)source.nbytes;
    if (dtype_code < 0) {
        source.dtype = RANKRUN_U8;
        source.ndim = 1;
        source.shape = &nbytes;
        dtype_code = DL_UINT;
    }
    return capsule_make(handle, &source, dtype_code, versioned, is_copy);
}

/* A name and a capsule for each tensor; None in place of the capsule if it is empty, or `codes` lacks its dtype. */
static PyObject *native_export_all(PyObject *Py_UNUSED(module), PyObject *args)
{
    bundle_handle *handle;
    PyObject *codes;
    if (!PyArg_ParseTuple(args, "O&O!", convert_bundle_handle, &handle, &PyDict_Type, &codes))
        return NULL;
    size_t count = rankrun_bundle_count(handle->bundle);
    PyObject *pairs = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; pairs && i < count; i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(handle->bundle, i);
        PyObject *code = tensor->nbytes > 0 ? PyDict_GetItemString(codes, rankrun_dtype_name(tensor->dtype)) : NULL;
        PyObject *capsule =
            code ? capsule_make(handle, tensor, (int)PyLong_AsLong(code), false, false) : Py_NewRef(Py_None);
        PyObject *pair = Py_BuildValue("sN", tensor->name, capsule);
        if (!pair || PyList_SetItem(pairs, (Py_ssize_t)i, pair) < 0)
            Py_CLEAR(pairs);
    }
    return pairs;
}

PyMethodDef dlpack_functions[] = {
    {"export", native_export, METH_VARARGS, NULL},
    {"export_all", native_export_all, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
