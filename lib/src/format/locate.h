/* Finds the file that a model's path stands for. */
#pragma once

#include <stddef.h>

#include "format/path.h"

typedef struct {
    file_path path;
    size_t folder_length; /* of the start of `path`, with its slash, that the names of shards are relative to */
} model_location;

/* For a folder, here or in the hub cache, gives its safetensors file or shard index; for a file, the file itself. A
 * message does not repeat `request`. */
rankrun_status locate_model(const char *request, model_location *found);
