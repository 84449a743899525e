/* Tells which segment an address lies in. A host segment is a memfd, so its inode names it in every process. */
#include "job/sharing.h"

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/forks.h"
#include "job/bundle.h"

/* Both change under process_lock(). While the count is 0, collectives need not take the lock. */
static LIST_HEAD(, rankrun_bundle) lenders;
static atomic_size_t shared_group_count;

static size_t count_shared_groups(const rankrun_bundle *bundle)
{
    size_t count = 0;
    for (size_t i = 0; i < bundle->table.group_count; i++)
        count += bundle->groups[i].inode != 0;
    return count;
}

rankrun_status sharing_add(rankrun_bundle *bundle)
{
    bool has_segment = false;
    for (size_t i = 0; i < bundle->table.group_count; i++) {
        bundle_group *group = &bundle->groups[i];
        struct stat file;
        has_segment |= group->grant.segment != GRANT_NO_SEGMENT;
        if (group->grant.segment == GRANT_NO_SEGMENT || group->grant.policy != RANKRUN_SHARED ||
            !device_is_host(&bundle->device))
            continue;
        if (fstat(bundle->segments[group->grant.segment].fd, &file) < 0)
            return error_system("cannot identify the memory of shared tensors");
        group->inode = file.st_ino;
    }
    if (has_segment) {
        process_lock();
        LIST_INSERT_HEAD(&lenders, bundle, lending);
        shared_group_count += count_shared_groups(bundle);
        process_unlock();
    }
    return RANKRUN_OK;
}

void sharing_remove(rankrun_bundle *bundle)
{
    process_lock();
    if (bundle->lending.le_prev) {
        LIST_REMOVE(bundle, lending);
        shared_group_count -= count_shared_groups(bundle);
    }
    process_unlock();
}

/* Under process_lock(). */
static const bundle_group *find_group(const void *address, const rankrun_bundle **holder)
{
    for (*holder = LIST_FIRST(&lenders); *holder; *holder = LIST_NEXT(*holder, lending)) {
        for (size_t i = 0; i < (*holder)->table.group_count; i++) {
            const bundle_group *group = &(*holder)->groups[i];
            if ((uintptr_t)address - (uintptr_t)group->memory.base < group->memory.size_bytes)
                return group->grant.segment == GRANT_NO_SEGMENT ? NULL : group;
        }
    }
    return NULL;
}

shared_address sharing_locate(const void *address)
{
    shared_address found = {0};
    if (shared_group_count == 0)
        return found;
    process_lock();
    const rankrun_bundle *holder;
    const bundle_group *group = find_group(address, &holder);
    if (group && group->inode != 0)
        found = (shared_address){group->inode,
                                 group->grant.offset_bytes + ((uintptr_t)address - (uintptr_t)group->memory.base)};
    process_unlock();
    return found;
}

void *sharing_lend(const void *address, loan *result)
{
    void *start = NULL;
    process_lock();
    const rankrun_bundle *holder;
    const bundle_group *group = find_group(address, &holder);
    if (group && holder->segments[group->grant.segment].fd >= 0) { /* a forked child has closed a GPU's */
        start = group->memory.base;
        *result = (loan){holder->segments[group->grant.segment], group->grant.offset_bytes, group->memory.size_bytes,
                         group->grant.policy};
    }
    process_unlock();
    return start;
}
