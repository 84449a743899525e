/* Finds the file that a model's path stands for. */
#pragma once

#include "format/path.h"

/* For a folder or hf:org/name[@revision], gives its safetensors file or shard index; for anything else, the path
 * itself. A message does not repeat `request`. */
rankrun_status locate_model(const char *request, file_path *found);
