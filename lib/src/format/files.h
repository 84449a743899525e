/* Opens a model's files, tells what kind each is, and notices when one has changed. */
#pragma once

#include "format/checkpoint.h"

typedef enum {
    FILE_SAFETENSORS,
    FILE_JSON
} file_kind;

/* Opens a regular file and describes it. It never waits on a FIFO, nor opens a device. Messages here do not name the
 * file. */
rankrun_status file_open(const char *path, checkpoint_file *file, int *fd);

/* Looks at how the file starts. What is often taken for a model is refused as what it is, with the fix. */
rankrun_status file_classify(const checkpoint_file *file, int fd, file_kind *kind);

bool file_is_same(const checkpoint_file *a, const checkpoint_file *b);

/* Whether `fd`, or if that is -1 the file's path, is still the file as described. */
bool file_is_unchanged(const checkpoint_file *file, int fd);

/* The fix for a file that is damaged or cut short, and for weights in another format. */
#define FIX_DAMAGED "download or copy it again"
#define FIX_PYTORCH "convert it with safetensors.torch.save_file(torch.load(FILE), \"model.safetensors\")"
#define FIX_GGUF "use the model's safetensors release"
