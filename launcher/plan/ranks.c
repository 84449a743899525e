/* Decides how many ranks there are, and each one's device and binding. */
#include "plan/stages.h"

size_t selector_run_count(const rank_selector *selector)
{
    return selector->set.count > 0 ? selector->set.count : 1;
}

id_range selector_run(const plan *planned, const rank_selector *selector, size_t index)
{
    id_range run = {0, planned->local_size - 1};
    if (selector->set.count == 0)
        return run;
    id_range named = selector->set.ranges[index];
    int shift = selector->local ? 0 : planned->first_rank;
    if (named.first - shift > run.first)
        run.first = named.first - shift;
    if (named.last - shift < run.last)
        run.last = named.last - shift;
    return run;
}

static rankrun_status count_ranks(planner *self)
{
    plan *planned = self->plan;
    const config *settings = planned->settings;
    planned->local_size = binding_count_ranks(settings, self->host, self->found);
    if (planned->local_size > CONFIG_MAX_RANKS) {
        faults_add(self->found, settings->ranks.origin,
                   "too many ranks: %d, and a node may have %d; give a lower number", planned->local_size,
                   CONFIG_MAX_RANKS);
        return RANKRUN_E_INVALID;
    }
    if (__builtin_mul_overflow(planned->local_size, planned->place->node_count, &planned->world_size)) {
        faults_add(self->found, settings->nnodes.origin, "too many ranks: %d nodes of %d each, and a job may have %d",
                   planned->place->node_count, planned->local_size, INT_MAX);
        return RANKRUN_E_INVALID;
    }
    planned->first_rank = planned->place->node_rank * planned->local_size;
    return RANKRUN_OK;
}

static void check_rank_is_inside(planner *self, origin where, int rank, bool is_local)
{
    int size = is_local ? self->plan->local_size : self->plan->world_size;
    const char *noun = is_local ? "local rank" : "rank";
    if (rank < size)
        return;
    if (size == 1)
        faults_add(self->found, where, "%s %d is outside the job, which has only %s 0; start more with --ranks", noun,
                   rank, noun);
    else
        faults_add(self->found, where, "%s %d is outside the job, which has %ss 0-%d; start more with --ranks", noun,
                   rank, noun, size - 1);
}

static void check_named_ranks(planner *self)
{
    const config *settings = self->plan->settings;
    for (size_t i = 0; i < settings->selector_count; i++) {
        const rank_selector *selector = &settings->selectors[i];
        check_rank_is_inside(self, selector->origin, selector->set.highest_named, selector->local);
    }
    check_rank_is_inside(self, settings->stdin_rank.origin, settings->stdin_rank.value, false);
}

/* Sets winners[local_rank] to the setting of that kind which counts for the rank, or NULL. */
static void find_winners(const plan *planned, rank_setting_kind kind, const rank_setting **winners)
{
    for (int rank = 0; rank < planned->local_size; rank++)
        winners[rank] = NULL;
    for (size_t i = 0; i < planned->settings->rank_setting_count; i++) {
        const rank_setting *setting = &planned->settings->rank_settings[i];
        for (size_t index = 0; setting->kind == kind && index < selector_run_count(&setting->ranks); index++) {
            id_range run = selector_run(planned, &setting->ranks, index);
            for (int rank = run.first; rank <= run.last; rank++)
                winners[rank] = setting;
        }
    }
}

/* After a fault the rank goes on the CPU, so that planning can look for other faults. */
static int choose_ordinal(planner *self, int local_rank, int device, origin where)
{
    int gpu_count = self->host->gpus.count;
    if (device == DEVICE_CPU)
        return RANKRUN_CPU;
    if (gpu_count > 0 && device == DEVICE_CUDA_IN_TURN)
        return local_rank % gpu_count;
    if (gpu_count > 0 && device < gpu_count)
        return device;

    self->plan->lacks_gpu = true;
    if (gpu_count == 0)
        faults_add(self->found, where, "cannot use a GPU: %s", self->host->no_gpu_reason.text);
    else
        faults_add(self->found, where,
                   "there is no cuda:%d: the last GPU that this job can see is cuda:%d; name another, or check "
                   "CUDA_VISIBLE_DEVICES",
                   device, gpu_count - 1);
    return RANKRUN_CPU;
}

static void choose_devices(planner *self, const rank_setting **winners)
{
    plan *planned = self->plan;
    const int_setting *common = &planned->settings->device;
    find_winners(planned, RANK_DEVICE, winners);
    for (int rank = 0; rank < planned->local_size; rank++) {
        const rank_setting *own = winners[rank];
        int ordinal = choose_ordinal(self, rank, own ? own->number : common->value, own ? own->origin : common->origin);
        self->ordinal_of[rank] = ordinal;
        if (ordinal >= planned->gpu_count)
            planned->gpu_count = ordinal + 1;
    }
}

static rankrun_status choose_bindings(planner *self, const rank_setting **winners)
{
    plan *planned = self->plan;
    size_t count = (size_t)planned->local_size;
    planned->bindings = arena_allocate(&planned->arena, count * sizeof *planned->bindings);
    binding_request *requests = arena_allocate(&self->scratch, count * sizeof *requests);
    if (!planned->bindings || !requests)
        return error_no_memory();
    find_winners(planned, RANK_CPUS, winners);
    for (size_t rank = 0; rank < count; rank++)
        requests[rank] = (binding_request){.cpus = winners[rank], .gpu = self->ordinal_of[rank]};
    find_winners(planned, RANK_NUMA_NODE, winners);
    for (size_t rank = 0; rank < count; rank++)
        requests[rank].numa_node = winners[rank];

    rankrun_status status = binding_plan(self->host, (bind_mode)planned->settings->bind.value, requests, count,
                                         planned->bindings, self->found);
    return status == RANKRUN_E_INVALID ? RANKRUN_OK : status;
}

rankrun_status ranks_plan(planner *self)
{
    size_t earlier_faults = self->found->count;
    rankrun_status status = count_ranks(self);
    if (status != RANKRUN_OK)
        return status;
    /* After a fault there, the job's size is only a guess. */
    if (self->found->count == earlier_faults)
        check_named_ranks(self);

    size_t count = (size_t)self->plan->local_size;
    self->ordinal_of = arena_allocate(&self->scratch, count * sizeof *self->ordinal_of);
    const rank_setting **winners = arena_allocate(&self->scratch, count * sizeof(const rank_setting *));
    if (!self->ordinal_of || !winners)
        return error_no_memory();
    choose_devices(self, winners);
    return binding_is_wanted(self->plan->settings) ? choose_bindings(self, winners) : RANKRUN_OK;
}
