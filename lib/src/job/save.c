/* Saves a bundle, from whichever memory holds it. */
#include <stdlib.h>

#include "format/save.h"
#include "job/bundle.h"

static const void *host_address(size_t index, void *context)
{
    const rankrun_tensor *tensor = bundle_at(context, index);
    return tensor->device == RANKRUN_CPU ? tensor->data : NULL;
}

static rankrun_status read_range(size_t index, uint64_t offset_bytes, void *to, size_t size_bytes, void *context)
{
    const rankrun_bundle *bundle = context;
    return bundle->backend->read(to, (const char *)bundle->tensors[index].data + offset_bytes, size_bytes);
}

rankrun_status bundle_save(const rankrun_bundle *bundle, const char *path)
{
    if (!bundle || !path)
        return error_set(RANKRUN_E_INVALID, "the %s is NULL", bundle ? "path to save to" : "bundle to save");
    tensor_info *tensors = table_tensors(&bundle->table);
    if (!tensors)
        return error_no_memory();
    save_source source = {tensors, bundle->table.tensor_count, host_address, read_range, (void *)bundle};
    rankrun_status status = save_safetensors(&source, path);
    free(tensors);
    return status;
}
