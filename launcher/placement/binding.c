/* Decides which CPUs and NUMA node each rank gets.
 *
 * Ranks with `cpus` get those. Each other rank that is to be bound gets a home node: the one it names, else its GPU's,
 * else the one with the most cores to spare. Then each node's cores are divided among its ranks. */
#include "placement/binding.h"

#include "launcher_api/base.h"
#include "placement/topology.h"

enum {
    HOME_NONE = -1, /* the rank's CPUs do not come from a node */
    HOME_ANY = -2   /* any node will do, and none is chosen yet */
};

/* One node's CPUs and cores, and the ranks that they are divided among. */
typedef struct {
    id_mask cpus;
    id_mask cores;
    int core_count;
    int rank_count;
    int reserved_count; /* of rank_count, the places for HOME_ANY ranks that are not yet filled */
    int assigned_count; /* of rank_count, those that have their CPUs */
} node_pool;

typedef struct {
    const machine *host;
    bind_mode mode;
    node_pool *pools; /* one for each of host->nodes */
    int *homes;       /* for each rank, an index of `pools`, or a HOME_ value */
    size_t rank_count;
} planner;

static bool has_rank_setting(const config *settings, rank_setting_kind kind)
{
    for (size_t i = 0; i < settings->rank_setting_count; i++) {
        const rank_setting *setting = &settings->rank_settings[i];
        if (setting->kind == kind && (kind != RANK_DEVICE || setting->number != DEVICE_CPU))
            return true;
    }
    return false;
}

bool binding_is_wanted(const config *settings)
{
    return settings->bind.value != BIND_NONE || has_rank_setting(settings, RANK_CPUS) ||
           has_rank_setting(settings, RANK_NUMA_NODE);
}

unsigned binding_parts_needed(const config *settings)
{
    int ranks = settings->ranks.value;
    unsigned parts = 0;
    if (ranks == RANKS_AUTO || ranks == RANKS_CPU)
        parts |= MACHINE_QUOTA;
    if (binding_is_wanted(settings))
        parts |= MACHINE_TOPOLOGY | MACHINE_QUOTA;
    if (settings->model.value)
        parts |= MACHINE_MEMORY;
    if (ranks == RANKS_AUTO || ranks == RANKS_GPU || ranks == RANKS_XPU || settings->device.value != DEVICE_CPU ||
        has_rank_setting(settings, RANK_DEVICE))
        parts |= MACHINE_GPUS;
    return parts;
}

static uint64_t gpus_of_device(const config *settings, int device)
{
    int ranks = settings->ranks.value;
    if (device == DEVICE_CUDA_IN_TURN)
        return ranks > 0 && ranks < GPU_MAX_COUNT ? ((uint64_t)1 << ranks) - 1 : GPUS_ALL;
    return device >= 0 && device < GPU_MAX_COUNT ? (uint64_t)1 << device : GPUS_NONE;
}

uint64_t binding_gpus_to_measure(const config *settings)
{
    if (!settings->model.value)
        return GPUS_NONE;
    uint64_t gpus = gpus_of_device(settings, settings->device.value);
    for (size_t i = 0; i < settings->rank_setting_count; i++)
        if (settings->rank_settings[i].kind == RANK_DEVICE)
            gpus |= gpus_of_device(settings, settings->rank_settings[i].number);
    return gpus;
}

/* Integrated GPUs count only for ranks = gpu or xpu, and only if there is no discrete one. */
static int count_gpus(const machine *host, int ranks)
{
    const gpu_tally amd = ranks == RANKS_XPU ? (gpu_tally){0} : host->amd_gpus, intel = host->intel_gpus;
    if (ranks != RANKS_XPU && (host->gpus.count > 0 || host->is_cuda_broken))
        return host->gpus.count;
    if (amd.discrete > 0 || intel.discrete > 0 || ranks == RANKS_AUTO)
        return amd.discrete > 0 ? amd.discrete : intel.discrete;
    return amd.integrated > 0 ? amd.integrated : intel.integrated;
}

int binding_count_ranks(const config *settings, const machine *host, faults *found)
{
    int ranks = settings->ranks.value;
    if (ranks > 0)
        return ranks;
    if (ranks != RANKS_CPU && count_gpus(host, ranks) > 0)
        return count_gpus(host, ranks);
    if (ranks == RANKS_XPU) {
        faults_add(found, settings->ranks.origin,
                   "ranks = xpu starts one rank for each Intel GPU, but this job can see none; check /dev/dri and "
                   "ZE_AFFINITY_MASK, or give a number, cpu or auto");
        return 1;
    }
    if (ranks != RANKS_CPU && host->is_cuda_broken) {
        faults_add(found, settings->ranks.origin, "cannot count the GPUs: %s. To do without, give a number or cpu",
                   host->no_gpu_reason.text);
        return 1;
    }
    if (ranks == RANKS_GPU) {
        faults_add(found, settings->ranks.origin,
                   "ranks = gpu starts one rank for each GPU, but there is none (%s); give a number, cpu or auto",
                   host->no_gpu_reason.text);
        return 1;
    }
    int cpus = mask_count(&host->allowed_cpus);
    if (host->quota_cpus > 0 && host->quota_cpus < cpus)
        return host->quota_cpus;
    return cpus > 0 ? cpus : 1;
}

/* A range with no end, such as "4-", means the allowed CPUs from there on. */
static bool take_named_cpus(const machine *host, const rank_setting *setting, id_mask *cpus, faults *found)
{
    const id_mask *allowed = &host->allowed_cpus;
    for (size_t i = 0; i < setting->cpus.count; i++) {
        id_range range = setting->cpus.ranges[i];
        bool is_open = range.last == RANGE_OPEN;
        for (int id = range.first; id <= range.last; id++) {
            if (is_open && id > range.first && id >= MASK_BITS)
                break;
            if (mask_has(allowed, id)) {
                mask_add(cpus, id);
            } else if (!is_open || id == range.first) {
                faults_add(found, setting->origin, "CPU %d is not available; this job may use CPUs %s", id,
                           mask_text(allowed).text);
                return false;
            }
        }
    }
    return true;
}

/* `numa_node` may name a node whose memory is allowed, or one that has allowed CPUs and no memory at all. */
static bool node_is_available(const machine *host, const node_info *node)
{
    id_mask cpus = topology_node_cpus(host, node->id);
    return node->memory_node == node->id || (node->memory_bytes == 0 && mask_count(&cpus) > 0);
}

static bool take_named_node(const machine *host, const rank_setting *setting, int *node, faults *found)
{
    const node_info *named = topology_find_node(host, setting->number);
    if (named && node_is_available(host, named)) {
        *node = named->memory_node;
        return true;
    }
    id_mask available = {0};
    for (size_t i = 0; i < host->node_count; i++)
        if (node_is_available(host, &host->nodes[i]))
            mask_add(&available, host->nodes[i].id);
    faults_add(found, setting->origin, "NUMA node %d is not available; this job may use node%s %s", setting->number,
               mask_count(&available) == 1 ? "" : "s", mask_text(&available).text);
    return false;
}

static int memory_node_of(const machine *host, int node)
{
    const node_info *found = topology_find_node(host, node);
    return found ? found->memory_node : -1;
}

/* Applies a rank's `cpus` and `numa_node` to its binding, and adds the cores of those CPUs to `named_cores`. */
static bool apply_request(const machine *host, const binding_request *request, binding *result, id_mask *named_cores,
                          faults *found)
{
    *result = (binding){.node = -1};
    bool is_valid = true;
    if (request->cpus) {
        is_valid = take_named_cpus(host, request->cpus, &result->cpus, found);
        id_mask cores = topology_cores_of(host, &result->cpus);
        for (int core = mask_next(&cores, 0); core >= 0; core = mask_next(&cores, core + 1))
            mask_add(named_cores, core);
        result->core_count = mask_count(&cores);
        result->node = memory_node_of(host, topology_common_node(host, &result->cpus));
    }
    if (request->numa_node && !take_named_node(host, request->numa_node, &result->node, found))
        is_valid = false;
    return is_valid;
}

/* Returns the number of cores in all pools. */
static int fill_pools(planner *self, const id_mask *excluded_cores)
{
    int total = 0;
    for (size_t i = 0; i < self->host->node_count; i++) {
        node_pool *pool = &self->pools[i];
        *pool = (node_pool){.cpus = topology_node_cpus(self->host, self->host->nodes[i].id)};
        id_mask cores = topology_cores_of(self->host, &pool->cpus);
        for (int core = mask_next(&cores, 0); core >= 0; core = mask_next(&cores, core + 1))
            if (!mask_has(excluded_cores, core))
                mask_add(&pool->cores, core);
        pool->core_count = mask_count(&pool->cores);
        total += pool->core_count;
    }
    return total;
}

/* The pool of a node that has CPUs for the job, or else `otherwise`. */
static int find_pool(const planner *self, int node, int otherwise)
{
    for (size_t i = 0; i < self->host->node_count; i++)
        if (self->host->nodes[i].id == node && mask_count(&self->pools[i].cpus) > 0)
            return (int)i;
    return otherwise;
}

static int requested_home(const planner *self, const binding_request *request)
{
    if (request->cpus)
        return HOME_NONE;
    int home = self->mode == BIND_NONE ? HOME_NONE : HOME_ANY;
    if (home == HOME_ANY && request->gpu >= 0 && request->gpu < self->host->gpus.count)
        home = find_pool(self, self->host->gpu_nodes[request->gpu], home);
    return request->numa_node ? find_pool(self, request->numa_node->number, home) : home;
}

/* The pool where one more rank would have the most cores. */
static node_pool *least_loaded_pool(const planner *self)
{
    node_pool *best = &self->pools[0];
    for (size_t i = 1; i < self->host->node_count; i++) {
        node_pool *pool = &self->pools[i];
        if (pool->core_count * (best->rank_count + 1) > best->core_count * (pool->rank_count + 1))
            best = pool;
    }
    return best;
}

/* Decides how many ranks each node gets, and then assigns ranks in order, so that neighbouring ones share a node. */
static void choose_homes(planner *self, const binding_request *requests)
{
    size_t undecided_count = 0;
    for (size_t rank = 0; rank < self->rank_count; rank++) {
        int home = self->homes[rank] = requested_home(self, &requests[rank]);
        if (home >= 0)
            self->pools[home].rank_count++;
        undecided_count += home == HOME_ANY;
    }
    for (size_t i = 0; i < undecided_count; i++) {
        node_pool *pool = least_loaded_pool(self);
        pool->rank_count++;
        pool->reserved_count++;
    }
    int next = 0;
    for (size_t rank = 0; rank < self->rank_count; rank++) {
        if (self->homes[rank] != HOME_ANY)
            continue;
        while (self->pools[next].reserved_count == 0)
            next++;
        self->pools[next].reserved_count--;
        self->homes[rank] = next;
    }
}

/* Gives the pool's next rank its run of cores. With more ranks than cores, neighbours share one. */
static void assign_cores(const planner *self, node_pool *pool, binding *result)
{
    if (pool->core_count == 0) { /* other ranks' `cpus` took them all, so they are shared */
        pool->cores = topology_cores_of(self->host, &pool->cpus);
        pool->core_count = mask_count(&pool->cores);
    }
    int first = pool->assigned_count * pool->core_count / pool->rank_count;
    pool->assigned_count++;
    int end = pool->assigned_count * pool->core_count / pool->rank_count;
    result->core_count = end > first ? end - first : 1;

    id_mask share = {0};
    int core = -1;
    for (int i = 0; i < first + result->core_count; i++) {
        core = mask_next(&pool->cores, core + 1);
        if (i >= first)
            mask_add(&share, core);
    }
    result->cpus = self->mode == BIND_CORES ? topology_cpus_of(self->host, &share) : pool->cpus;
}

static void divide_nodes(planner *self, const binding_request *requests, const id_mask *named_cores, binding *results)
{
    if (fill_pools(self, named_cores) == 0)
        fill_pools(self, &(id_mask){0});
    choose_homes(self, requests);
    for (size_t rank = 0; rank < self->rank_count; rank++) {
        int home = self->homes[rank];
        if (home == HOME_NONE)
            continue;
        assign_cores(self, &self->pools[home], &results[rank]);
        if (!requests[rank].numa_node)
            results[rank].node = self->host->nodes[home].memory_node;
    }
}

/* Threads beyond a CPU quota only get the job throttled. */
static void fit_shares_to_quota(int quota_cpus, binding *results, size_t count)
{
    int64_t total = 0;
    for (size_t rank = 0; rank < count; rank++)
        total += results[rank].core_count;
    for (size_t rank = 0; quota_cpus > 0 && total > quota_cpus && rank < count; rank++) {
        int share = (int)((int64_t)results[rank].core_count * quota_cpus / total);
        if (results[rank].core_count > 0)
            results[rank].core_count = share > 0 ? share : 1;
    }
}

rankrun_status binding_plan(const machine *host, bind_mode mode, const binding_request *requests, size_t count,
                            binding *results, faults *found)
{
    bool is_valid = true;
    id_mask named_cores = {0};
    for (size_t rank = 0; rank < count; rank++)
        if (!apply_request(host, &requests[rank], &results[rank], &named_cores, found))
            is_valid = false;
    if (!is_valid)
        return error_set(RANKRUN_E_INVALID, "a rank asks for a CPU or NUMA node that is not available");
    if (host->node_count == 0 || count == 0)
        return RANKRUN_OK;

    scoped(arena_free) arena scratch = {0};
    planner self = {.host = host, .mode = mode, .rank_count = count};
    self.pools = arena_allocate(&scratch, host->node_count * sizeof *self.pools);
    self.homes = arena_allocate(&scratch, count * sizeof *self.homes);
    if (!self.pools || !self.homes)
        return error_no_memory();
    divide_nodes(&self, requests, &named_cores, results);
    fit_shares_to_quota(host->quota_cpus, results, count);
    return RANKRUN_OK;
}

phrase binding_text(const binding *self)
{
    phrase result = {"not bound"};
    int cpu_count = mask_count(&self->cpus);
    int length = 0;
    if (cpu_count > 0)
        length = snprintf(result.text, sizeof result.text, "CPU%s %.360s", cpu_count == 1 ? "" : "s",
                          mask_text(&self->cpus).text);
    if (self->node >= 0)
        snprintf(result.text + length, sizeof result.text - (size_t)length, "%snode %d", length > 0 ? ", " : "",
                 self->node);
    return result;
}
