/* Finds the file that a model's path refers to. */
#pragma once

#include <stddef.h>

#include "format/path.h"

typedef struct {
    file_path path;
    size_t folder_length; /* shard names are relative to this many bytes of `path`, which end in a slash */
} model_location;

/* For a folder, local or in the hub cache, gives its safetensors file or shard index; for a file, the file itself. A
 * message does not repeat `request`. */
rankrun_status locate_model(const char *request, model_location *found);
