/* Sorts the host's processes into the families of a job's ranks. */
#include "inspect/family.h"

#include <unistd.h>

typedef struct {
    array processes; /* of process_info */
    rankrun_status status;
} process_table;

static void add_process(pid_t pid, void *context)
{
    process_table *table = context;
    process_info info;
    if (table->status == RANKRUN_OK && getsid(pid) > 0 && procfs_read_process(pid, &info)) /* no kernel threads */
        table->status = array_append(&table->processes, &info, sizeof info);
}

/* Both kinds of item start with their pid. */
static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static void *find_by_pid(const array *items, size_t item_bytes, pid_t pid)
{
    return items->count > 0 ? bsearch(&pid, items->items, items->count, item_bytes, compare_pids) : NULL;
}

/* Returns `count` if there is none. The steps are limited, since a reused pid could make the parents a circle. */
static size_t find_leader(const array *processes, const process_info *process, const pid_t *leaders, size_t count)
{
    for (size_t steps = 0; process && steps < processes->count; steps++) {
        for (size_t i = 0; i < count; i++) {
            if (leaders[i] == process->pid || leaders[i] == process->session)
                return i;
        }
        process = find_by_pid(processes, sizeof *process, process->parent);
    }
    return count;
}

/* NULL for the leader, and for an orphan. */
static family_member *parent_of(const array *members, const family_member *member)
{
    family_member *parent = find_by_pid(members, sizeof *member, member->info.parent);
    return parent && parent->leader == member->leader ? parent : NULL;
}

static family_member *find_largest(const array *members, family_member *leader)
{
    family_member *largest = leader, *each = members->items;
    uint64_t most_bytes = 0;
    for (size_t i = 0; i < members->count; i++) {
        if (each[i].leader != leader->leader)
            continue;
        process_memory memory = procfs_read_memory(each[i].info.pid);
        if (memory.private_bytes + memory.shared_bytes > most_bytes) {
            most_bytes = memory.private_bytes + memory.shared_bytes;
            largest = &each[i];
        }
    }
    return largest;
}

/* The program is the largest process; or, if Pythons started that, the first of those. */
static void assign_roles(const array *members, family_member *leader)
{
    family_member *program = leader->pipe.number >= 0 ? leader : find_largest(members, leader);
    family_member *above = program;
    for (size_t steps = 0; steps < members->count && (above = parent_of(members, above)); steps++) {
        if (above->pipe.number >= 0)
            program = above;
    }
    program->role = MEMBER_PROGRAM;
    for (above = program; (above = parent_of(members, above)) && above->role == MEMBER_CHILD;)
        above->role = MEMBER_WRAPPER;
}

/* A child that was forked by native code has its parent's pipe, and their answers would mix. */
static void disown_inherited_pipes(const array *members)
{
    family_member *each = members->items;
    for (size_t i = 0; i < members->count; i++) {
        const family_member *parent = parent_of(members, &each[i]);
        if (parent && parent->pipe.inode == each[i].pipe.inode)
            each[i].pipe.number = -1;
    }
}

rankrun_status family_list(const pid_t *leaders, size_t leader_count, array *members)
{
    process_table table = {0};
    procfs_list_processes(add_process, &table);
    scoped(array_free) array processes = table.processes;
    sort_items(processes.items, processes.count, sizeof(process_info), compare_pids);
    rankrun_status status = table.status;
    for (size_t i = 0; i < processes.count && status == RANKRUN_OK; i++) {
        const process_info *process = (process_info *)processes.items + i;
        size_t leader = find_leader(&processes, process, leaders, leader_count);
        if (leader < leader_count)
            status =
                array_append(members, &(family_member){*process, leader, MEMBER_CHILD, stack_pipe_find(process->pid)},
                             sizeof(family_member));
    }
    disown_inherited_pipes(members);
    for (size_t i = 0; i < leader_count; i++) {
        family_member *leader = find_by_pid(members, sizeof *leader, leaders[i]);
        if (leader)
            assign_roles(members, leader);
    }
    return status;
}
