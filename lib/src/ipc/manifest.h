/* A manifest describes a bundle to the rank that receives it: the table of tensors, the segments of memory that hold
 * them, and a grant for each group of tensors. The model travels so, as do the bundles that ranks send. The message
 * carries descriptors, and none of the tensors' bytes. */
#pragma once

#include "ipc/message.h"
#include "memory/backend.h"

enum {
    MANIFEST_MAX_SEGMENTS = MESSAGE_MAX_FDS - 1,
    MANIFEST_MAX_BYTES = 1 << 18, /* more than the most grants and segments take */
    GRANT_NO_SEGMENT = -1         /* for a group with no bytes */
};

/* Where a group lies, and how the receiver is to hold it. */
typedef struct {
    uint64_t offset_bytes;
    int32_t segment;
    uint32_t policy;
} manifest_grant;

/* It owns its arrays and descriptors. */
typedef struct {
    int table_fd;
    device_id device; /* where the sender has it */
    manifest_grant *grants;
    size_t grant_count;
    segment *segments;
    size_t segment_count;
} manifest;

#define MANIFEST_EMPTY ((manifest){.table_fd = -1})

/* Makes room for the grants, and for segments to be added. */
rankrun_status manifest_open(manifest *self, size_t grant_count, size_t most_segments);

/* Adds a copy of a segment, and gives its index. */
rankrun_status manifest_add_segment(manifest *self, const segment *original, int32_t *index);

/* Never blocks. Returns false with errno set. */
bool manifest_send(const manifest *self, int socket_fd, message_head head);

/* Checks a received manifest, and takes its descriptors from the message. */
rankrun_status manifest_parse(message *from, manifest *result);

void manifest_close(manifest *self);

static inline rankrun_status manifest_damaged(void)
{
    return error_set(RANKRUN_E_INVALID, "a bundle arrived damaged");
}
