/* Gives out the descriptors of a bundle's table and memory, for a launcher to inherit as its job's model. */
#include "native.h"

#include "base/scoped.h"
#include "job/copies.h"
#include "job/pack.h"

static int compare_addresses(const void *first, const void *second)
{
    uintptr_t a = (uintptr_t)((const rankrun_spec *)first)->data, b = (uintptr_t)((const rankrun_spec *)second)->data;
    return (a > b) - (a < b);
}

/* A bundle from another copy of the library may be from another release, so only its public side can be read. */
static rankrun_status copy_foreign_bundle(const rankrun_bundle *foreign, rankrun_policy policy, rankrun_bundle **own)
{
    size_t count = rankrun_bundle_count(foreign);
    scoped_free rankrun_spec *specs = calloc(count, sizeof *specs);
    if (!specs)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        const rankrun_tensor *from = rankrun_bundle_at(foreign, i);
        specs[i] = (rankrun_spec){
            .name = from->name, .dtype = from->dtype, .ndim = from->ndim, .shape = from->shape, .data = from->data};
    }
    qsort(specs, count, sizeof *specs, compare_addresses);
    for (size_t i = 1, owner = 0; i < count; i++) {
        if (specs[i].data && specs[i].data == specs[owner].data)
            specs[i].tied_to = specs[owner].name;
        else
            owner = i;
    }
    return bundle_create(specs, count, policy, RANKRUN_CPU, own);
}

/* Under the policy that the bundle already has, the manifest refers to its segment and nothing is copied. */
static rankrun_status make_manifest(const rankrun_bundle *bundle, manifest *result)
{
    const rankrun_tensor *first = rankrun_bundle_at(bundle, 0);
    if (!first || first->device != RANKRUN_CPU)
        return error_set(RANKRUN_E_INVALID, "the bundle must be on the host, and not be empty");
    const char rules[] = {(char)first->policy, '*', '\0', '\0'};
    rankrun_bundle *copy = NULL;
    rankrun_status status =
        copies_find_first() == &api_of_this_copy ? RANKRUN_OK : copy_foreign_bundle(bundle, first->policy, &copy);
    if (status == RANKRUN_OK)
        status = bundle_pack(copy ? copy : bundle, rules, result);
    bundle_release(copy);
    if (status == RANKRUN_OK && (result->segment_count != 1 || result->grants[0].offset_bytes != 0))
        return error_set(RANKRUN_E_INVALID, "the bundle must be one piece of memory");
    return status;
}

static PyObject *native_descriptors(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bundle_handle *handle;
    if (!convert_bundle_handle(capsule, &handle))
        return NULL;
    scoped(manifest_close) manifest packed = MANIFEST_EMPTY;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = make_manifest(handle->bundle, &packed);
    if (!call_end(&call, status) || status != RANKRUN_OK)
        return NULL;
    PyObject *pair = Py_BuildValue("ii", packed.table_fd, packed.segments[0].fd);
    if (pair)
        packed.table_fd = packed.segments[0].fd = -1;
    return pair;
}

PyMethodDef descriptor_functions[] = {
    {"descriptors", native_descriptors, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
