/* Saves a bundle, from whichever memory holds it. */
#include "format/save.h"
#include "base/scoped.h"
#include "job/bundle.h"

rankrun_status bundle_save(const rankrun_bundle *bundle, const char *path)
{
    if (!bundle || !path)
        return error_set(RANKRUN_E_INVALID, "the %s is NULL", bundle ? "path to save to" : "bundle to save");
    scoped_free tensor_info *tensors = table_tensors(&bundle->table);
    if (!tensors)
        return error_no_memory();
    save_source source = {tensors, bundle->tensors, bundle->table.tensor_count, bundle->backend->read};
    return save_safetensors(&source, path);
}
