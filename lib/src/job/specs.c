/* Checks and sorts a caller's specs, and resolves their ties. */
#include "job/specs.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const rankrun_spec *const *)a)->name, (*(const rankrun_spec *const *)b)->name);
}

static rankrun_status sort_specs(const rankrun_spec *specs, size_t count, const rankrun_spec **sorted)
{
    for (size_t i = 0; i < count; i++) {
        if (!specs[i].name)
            return error_set(RANKRUN_E_INVALID, "spec %zu has no name", i);
        sorted[i] = &specs[i];
    }
    qsort(sorted, count, sizeof(const rankrun_spec *), compare_names);
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            return error_set(RANKRUN_E_INVALID, "two tensors are named %s", text_quote(sorted[i]->name).text);
    }
    return RANKRUN_OK;
}

static rankrun_status describe(const rankrun_spec **sorted, size_t count, tensor_info *tensors)
{
    for (size_t i = 0; i < count; i++) {
        const rankrun_spec *spec = sorted[i];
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

static rankrun_status tie(const rankrun_spec **sorted, size_t count, tensor_info *tensors, size_t index)
{
    tensor_info *tensor = &tensors[index];
    size_t owner = index;
    for (size_t steps = 0; sorted[owner]->tied_to; steps++) {
        const char *target = sorted[owner]->tied_to;
        long found = tensor_find(tensors, count, target);
        if (found < 0)
            return error_set(RANKRUN_E_INVALID, "tensor %s is tied to %s, which is not in the bundle",
                             text_quote(tensors[owner].name).text, text_quote(target).text);
        if (steps == count)
            return error_set(RANKRUN_E_INVALID, "the ties of tensor %s go in a circle", text_quote(tensor->name).text);
        owner = tensors[found].owner;
    }
    if (tensor->dtype != 0 && !tensor_can_tie(tensor, &tensors[owner]))
        return error_set(RANKRUN_E_INVALID, "tensor %s is tied to %s, which has another dtype or shape",
                         text_quote(tensor->name).text, text_quote(tensors[owner].name).text);
    const char *name = tensor->name;
    *tensor = tensors[owner];
    tensor->name = name;
    return RANKRUN_OK;
}

static size_t list_pieces(const rankrun_spec **sorted, const table *layout, piece *pieces)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->tensor_count; i++) {
        const table_entry *entry = &layout->entries[i];
        if (entry->owner == i && entry->nbytes > 0 && sorted[i]->data)
            pieces[count++] = (piece){entry->offset_bytes, entry->nbytes, .memory = sorted[i]->data};
    }
    return count;
}

rankrun_status specs_lay_out(const rankrun_spec *specs, size_t count, table *layout, piece *pieces, size_t *piece_count)
{
    const rankrun_spec **sorted = calloc(count + 1, sizeof(const rankrun_spec *));
    tensor_info *tensors = calloc(count + 1, sizeof *tensors);
    rankrun_status status = sorted && tensors ? sort_specs(specs, count, sorted) : error_no_memory();
    if (status == RANKRUN_OK)
        status = describe(sorted, count, tensors);
    for (size_t i = 0; status == RANKRUN_OK && i < count; i++) {
        if (sorted[i]->tied_to)
            status = tie(sorted, count, tensors, i);
    }
    if (status == RANKRUN_OK)
        status = table_build(tensors, count, NULL, 1, layout);
    if (status == RANKRUN_OK && pieces)
        *piece_count = list_pieces(sorted, layout, pieces);
    free(tensors);
    free(sorted);
    return status;
}
