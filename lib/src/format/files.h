/* Opens a model's files, tells what kind each is, and notices when one has changed. */
#pragma once

#include "format/checkpoint.h"

/* Opens a regular file and describes it. It never waits on a FIFO, nor opens a device. Messages here do not name the
 * file. */
rankrun_status file_open(const char *path, checkpoint_file *file, int *fd);

/* Tells JSON from safetensors by the first bytes. A zip archive, an HTML page and the like are refused by name. */
rankrun_status file_classify(const checkpoint_file *file, int fd, bool *is_json);

/* Whether `fd` still matches `file`. If `fd` is -1, the file's path is checked instead. */
bool file_is_unchanged(const checkpoint_file *file, int fd);

/* Advice in messages, for a file that is damaged or cut short, and for weights in another format. */
#define FIX_DAMAGED "download or copy it again"
#define FIX_PYTORCH                                                                                                    \
    "load it in the script, inside rankrun.load_once(), or convert it with "                                           \
    "rankrun.Bundle(torch.load(FILE, map_location=\"cpu\")).save(\"model.safetensors\")"
#define FIX_GGUF "use the model's safetensors release"
