/* Bundles for the tests of the store and the server. */
#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "store/store.h"
#include "support/plan_rig.h"

/* Three ranks. All hold "frozen" as readonly, from the snapshot; rank 0 alone holds "hot" as shared, from the live
 * segment, and the others as cow. */
static inline plan_rig *three_ranks(void)
{
    plan_rig *rig = plan_rig_create("frozen:4096 hot:8192");
    assert_ok(plan_rig_plan(rig, "", "-n3 --policy=cow --policy=frozen=readonly --policy=0:hot=shared"));
    return rig;
}

/* Puts a new segment, and returns its descriptor, which is the store's. */
static inline int put_segment(store_entry *entry, const layout *laid, int index)
{
    uint64_t size_bytes = laid->segments[index].size_bytes;
    segment made = {io_memfd("test", size_bytes), {.size_bytes = size_bytes}};
    ck_assert_int_ge(made.fd, 0);
    assert_ok(store_put(entry, (size_t)index, made));
    return made.fd;
}

typedef struct {
    store_entry *entry;
    int snapshot_fd;
    int live_fd;
} whole_bundle;

static inline whole_bundle add_whole(store *bundles, const char *name, const layout *laid, store_lifetime lifetime)
{
    assert_ok(store_add(bundles, name, laid, lifetime));
    whole_bundle added = {.entry = store_find(bundles, name)};
    added.snapshot_fd = put_segment(added.entry, laid, laid->snapshot_segment);
    added.live_fd = put_segment(added.entry, laid, laid->live_segment);
    return added;
}

static inline bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

static inline ino_t inode_of(int fd)
{
    struct stat file;
    ck_assert_int_eq(fstat(fd, &file), 0);
    return file.st_ino;
}
