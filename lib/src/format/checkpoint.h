/* A model on disk: its tensors, and where their bytes are. Only headers are read, and no descriptor stays open. */
#pragma once

#include "base/tensor.h"

/* Makes `name` another name for the tensor `existing`. If the model stores `name` too, its dtype and shape must match,
 * and its bytes are not read. */
typedef struct {
    const char *name;
    const char *existing;
} checkpoint_tie;

/* A file, as it was when its header was read. */
typedef struct {
    const char *path;
    uint64_t device;
    uint64_t inode;
    uint64_t size_bytes;
    int64_t modified_ns;
} checkpoint_file;

typedef struct {
    uint64_t offset_bytes; /* from the start of the file */
    uint32_t file;         /* an index into `files` */
} checkpoint_place;

/* All zeros is an empty checkpoint that checkpoint_close() accepts. */
typedef struct {
    const tensor_info *tensors;     /* in strcmp() order, tied names included */
    const checkpoint_place *places; /* one for each tensor; a tied tensor has its owner's */
    size_t tensor_count;
    const checkpoint_file *files; /* the one file, or the shards */
    size_t file_count;
    const int *file_fds;     /* of a checkpoint that was imported, whose files have no paths here; otherwise NULL */
    uint64_t data_bytes;     /* of all tensors, with tied memory counted once */
    const char *warning;     /* lines that say where the index and the shards differ, or NULL */
    long failed_tie;         /* after checkpoint_open() fails: the index of the tie at fault, or -1 */
    struct catalog *catalog; /* owns all of the above */
    int bundle_fd;           /* the segment of a checkpoint that was made from a bundle, which it owns; otherwise 0 */
} checkpoint;

/* `path` is a safetensors file, a shard index, a folder, or hf:org/name[/path][@revision]. Ties that the files record
 * are applied too. A message names the file, but not where a tie came from. A failure leaves nothing to close. */
rankrun_status checkpoint_open(const char *path, const checkpoint_tie *ties, size_t tie_count, checkpoint *result);

/* Opens files[index] for the caller to read and close. It fails if that is no longer the file whose header was read. */
rankrun_status checkpoint_open_file(const checkpoint *self, size_t index, int *fd);

/* Call after reading from `fd`. Fails if the file changed meanwhile, since old and new bytes may be mixed. */
rankrun_status checkpoint_verify_file(const checkpoint *self, size_t index, int fd);

/* Whether the path that was opened still names the same, unchanged files. */
bool checkpoint_is_current(const checkpoint *self);

void checkpoint_close(checkpoint *self);
