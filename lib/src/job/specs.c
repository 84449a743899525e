/* Checks and sorts a caller's specs, and resolves their ties. */
#include "job/specs.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

typedef struct {
    const rankrun_spec *spec;
} spec_reference;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const spec_reference *)a)->spec->name, ((const spec_reference *)b)->spec->name);
}

static rankrun_status sort_specs(const rankrun_spec *specs, size_t count, spec_reference *sorted)
{
    for (size_t i = 0; i < count; i++) {
        if (!specs[i].name)
            return error_set(RANKRUN_E_INVALID, "spec %zu has no name", i);
        sorted[i].spec = &specs[i];
    }
    qsort(sorted, count, sizeof *sorted, compare_names);
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            return error_set(RANKRUN_E_INVALID, "two tensors are named %s", text_quote(sorted[i].spec->name).text);
    }
    return RANKRUN_OK;
}

static rankrun_status describe(const spec_reference *sorted, size_t count, tensor_info *tensors)
{
    for (size_t i = 0; i < count; i++) {
        const rankrun_spec *spec = sorted[i].spec;
        tensors[i] = (tensor_info){spec->name, spec->shape, 0, spec->dtype, spec->ndim, (uint32_t)i};
        /* A tied spec may leave its dtype and shape out. */
        if (spec->tied_to && spec->dtype == 0)
            continue;
        rankrun_status status = tensor_measure(spec->dtype, spec->ndim, spec->shape, &tensors[i].nbytes);
        if (status != RANKRUN_OK)
            return error_wrap(status, "tensor %s", text_quote(spec->name).text);
    }
    return RANKRUN_OK;
}

static bool same_form(const tensor_info *a, const tensor_info *b)
{
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0);
}

static rankrun_status tie(const spec_reference *sorted, size_t count, tensor_info *tensors, size_t index)
{
    tensor_info *tensor = &tensors[index];
    size_t owner = index;
    for (size_t steps = 0; sorted[owner].spec->tied_to; steps++) {
        const char *target = sorted[owner].spec->tied_to;
        long found = tensor_find(tensors, count, target);
        if (found < 0)
            return error_set(RANKRUN_E_INVALID, "tensor %s is tied to %s, which is not in the bundle",
                             text_quote(tensors[owner].name).text, text_quote(target).text);
        if (steps == count)
            return error_set(RANKRUN_E_INVALID, "the ties of tensor %s go in a circle", text_quote(tensor->name).text);
        owner = tensors[found].owner;
    }
    if (tensor->dtype != 0 && !same_form(tensor, &tensors[owner]))
        return error_set(RANKRUN_E_INVALID, "tensor %s is tied to %s, which has another dtype or shape",
                         text_quote(tensor->name).text, text_quote(tensors[owner].name).text);
    const char *name = tensor->name;
    *tensor = tensors[owner];
    tensor->name = name;
    return RANKRUN_OK;
}

static size_t list_pieces(const spec_reference *sorted, const table *layout, piece *pieces)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->tensor_count; i++) {
        const table_entry *entry = &layout->entries[i];
        if (entry->owner == i && entry->nbytes > 0 && sorted[i].spec->data)
            pieces[count++] = (piece){entry->offset_bytes, entry->nbytes, .memory = sorted[i].spec->data};
    }
    return count;
}

rankrun_status specs_lay_out(const rankrun_spec *specs, size_t count, table *layout, piece *pieces, size_t *piece_count)
{
    spec_reference *sorted = calloc(count + 1, sizeof *sorted);
    tensor_info *tensors = calloc(count + 1, sizeof *tensors);
    rankrun_status status = sorted && tensors ? sort_specs(specs, count, sorted) : error_no_memory();
    if (status == RANKRUN_OK)
        status = describe(sorted, count, tensors);
    for (size_t i = 0; status == RANKRUN_OK && i < count; i++) {
        if (sorted[i].spec->tied_to)
            status = tie(sorted, count, tensors, i);
    }
    if (status == RANKRUN_OK)
        status = table_build(tensors, count, NULL, 1, layout);
    if (status == RANKRUN_OK)
        *piece_count = list_pieces(sorted, layout, pieces);
    free(tensors);
    free(sorted);
    return status;
}
