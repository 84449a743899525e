/* Reads the CPU and memory limits of this process's cgroups. A limit may be set on any ancestor. */
#include "placement/limits.h"

#include "launcher_api/base.h"
#include "placement/cgroup.h"

static bool read_quota(const cgroup *group, uint64_t *quota_us, uint64_t *period_us)
{
    const char *folder = group->folder.text;
    if (group->is_v2) /* "QUOTA PERIOD" */
        return kernel_file_number(folder, "cpu.max", "", quota_us) &&
               kernel_file_number(folder, "cpu.max", " ", period_us);
    return kernel_file_number(folder, "cpu.cfs_quota_us", "", quota_us) &&
           kernel_file_number(folder, "cpu.cfs_period_us", "", period_us);
}

int limits_quota_cpus(const char *root)
{
    uint64_t least = INT_MAX;
    cgroup group;
    for (bool more = cgroup_find(root, "cpu", &group); more; more = cgroup_climb(&group)) {
        uint64_t quota_us, period_us;
        if (read_quota(&group, &quota_us, &period_us) && period_us > 0)
            least = size_min(least, quota_us / period_us + (quota_us % period_us != 0));
    }
    return least == INT_MAX ? 0 : (int)least;
}

typedef struct {
    uint64_t bytes;
    phrase set_by; /* the cgroup's name in quotes; empty if it is what the machine has */
} memory_limit;

static void limit_tighten(memory_limit *self, const cgroup *group, const char *file_name)
{
    uint64_t bytes;
    if (kernel_file_number(group->folder.text, file_name, "", &bytes) && bytes < self->bytes)
        *self = (memory_limit){bytes, text_quote(group->name.text)};
}

uint64_t limits_meminfo_bytes(const char *root, const char *key)
{
    uint64_t kib = 0;
    kernel_file_number(root, "proc/meminfo", key, &kib);
    return kib * KIB;
}

void limits_probe_memory(const char *root, machine *result)
{
    memory_limit ram = {.bytes = limits_meminfo_bytes(root, "MemTotal:")};
    memory_limit swap = {.bytes = limits_meminfo_bytes(root, "SwapTotal:")};
    memory_limit both = {.bytes = UINT64_MAX};
    if (ram.bytes == 0)
        return;
    cgroup group;
    for (bool more = cgroup_find(root, "memory", &group); more; more = cgroup_climb(&group)) {
        limit_tighten(&ram, &group, group.is_v2 ? "memory.max" : "memory.limit_in_bytes");
        if (group.is_v2)
            limit_tighten(&swap, &group, "memory.swap.max");
        else
            limit_tighten(&both, &group, "memory.memsw.limit_in_bytes");
    }

    char *source = result->memory_limit_source.text;
    const size_t capacity_bytes = sizeof result->memory_limit_source.text;
    result->memory_limit_bytes = size_min(both.bytes, ram.bytes + swap.bytes);
    if (both.bytes <= ram.bytes + swap.bytes)
        snprintf(source, capacity_bytes, "the limit of cgroup %.300s", both.set_by.text);
    else if (ram.set_by.text[0])
        snprintf(source, capacity_bytes, "the limit of cgroup %.300s%s", ram.set_by.text,
                 swap.bytes > 0 ? " plus swap" : "");
    else if (swap.set_by.text[0])
        snprintf(source, capacity_bytes, "RAM plus the swap limit of cgroup %.300s", swap.set_by.text);
    else
        snprintf(source, capacity_bytes, "RAM plus swap");
}

int64_t limits_count_oom_kills(const char *root)
{
    uint64_t count;
    cgroup group;
    /* Under v2, a cgroup without the memory controller is accounted to its nearest ancestor that has it. */
    for (bool more = cgroup_find(root, "memory", &group); more; more = group.is_v2 && cgroup_climb(&group))
        if (kernel_file_number(group.folder.text, group.is_v2 ? "memory.events" : "memory.oom_control", "oom_kill ",
                               &count))
            return (int64_t)count;
    return kernel_file_number(root, "proc/vmstat", "oom_kill ", &count) ? (int64_t)count : -1;
}

/* The page cache counts as free. */
static uint64_t cgroup_room_bytes(const cgroup *group)
{
    const char *folder = group->folder.text;
    uint64_t limit_bytes, used_bytes, active_bytes = 0, inactive_bytes = 0;
    if (!kernel_file_number(folder, group->is_v2 ? "memory.max" : "memory.limit_in_bytes", "", &limit_bytes) ||
        !kernel_file_number(folder, group->is_v2 ? "memory.current" : "memory.usage_in_bytes", "", &used_bytes))
        return UINT64_MAX;
    kernel_file_number(folder, "memory.stat", group->is_v2 ? "^active_file " : "total_active_file ", &active_bytes);
    kernel_file_number(folder, "memory.stat", group->is_v2 ? "inactive_file " : "total_inactive_file ",
                       &inactive_bytes);
    return limit_bytes - size_min(limit_bytes, used_bytes - size_min(used_bytes, active_bytes + inactive_bytes));
}

uint64_t limits_available_bytes(const char *root)
{
    uint64_t ram_bytes = limits_meminfo_bytes(root, "MemAvailable:"),
             swap_bytes = limits_meminfo_bytes(root, "SwapFree:");
    if (ram_bytes == 0)
        return UINT64_MAX - 1;
    cgroup group;
    for (bool more = cgroup_find(root, "memory", &group); more; more = cgroup_climb(&group)) {
        uint64_t swap_limit_bytes;
        ram_bytes = size_min(ram_bytes, cgroup_room_bytes(&group));
        if (group.is_v2 && kernel_file_number(group.folder.text, "memory.swap.max", "", &swap_limit_bytes))
            swap_bytes = size_min(swap_bytes, swap_limit_bytes);
    }
    return ram_bytes + swap_bytes;
}
