/* Tells which shared segment an address lies in. A segment is a memfd, so its inode names it in every process. */
#include "job/sharing.h"

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/forks.h"
#include "job/bundle.h"

/* Both change under process_lock(). The flag spares a rank that shares nothing the lock. */
static LIST_HEAD(, rankrun_bundle) shared_bundles;
static atomic_bool has_shared_bundles;

rankrun_status sharing_add(rankrun_bundle *bundle)
{
    bool has_shared = false;
    for (size_t i = 0; i < bundle->table.group_count; i++) {
        bundle_group *group = &bundle->groups[i];
        struct stat file;
        if (group->grant.policy != RANKRUN_SHARED || group->grant.segment == GRANT_NO_SEGMENT)
            continue;
        if (fstat(bundle->segments[group->grant.segment].fd, &file) < 0)
            return error_system("cannot identify the memory of shared tensors");
        group->inode = file.st_ino;
        has_shared = true;
    }
    if (has_shared) {
        process_lock();
        LIST_INSERT_HEAD(&shared_bundles, bundle, shared);
        has_shared_bundles = true;
        process_unlock();
    }
    return RANKRUN_OK;
}

void sharing_remove(rankrun_bundle *bundle)
{
    process_lock();
    if (bundle->shared.le_prev) {
        LIST_REMOVE(bundle, shared);
        has_shared_bundles = !LIST_EMPTY(&shared_bundles);
    }
    process_unlock();
}

static shared_address locate_in(const rankrun_bundle *bundle, uintptr_t address)
{
    for (size_t i = 0; i < bundle->table.group_count; i++) {
        const bundle_group *group = &bundle->groups[i];
        uint64_t offset_bytes = address - (uintptr_t)group->memory.base;
        if (group->inode != 0 && offset_bytes < group->memory.size_bytes)
            return (shared_address){group->inode, group->grant.offset_bytes + offset_bytes};
    }
    return (shared_address){0};
}

shared_address sharing_locate(const void *address)
{
    shared_address found = {0};
    if (!has_shared_bundles)
        return found;
    process_lock();
    for (rankrun_bundle *each = LIST_FIRST(&shared_bundles); each && !found.inode; each = LIST_NEXT(each, shared))
        found = locate_in(each, (uintptr_t)address);
    process_unlock();
    return found;
}
