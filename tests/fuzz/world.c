/* Plans a job as the launcher does, but opens no model and probes no machine. */
#include "fuzz/world.h"

#include "base/scoped.h"

static const int64_t shape[] = {4096};

/* The names that the files in configs/ have patterns for. */
static const tensor_info tensors[] = {
    {"embed.weight", shape, 4096, RANKRUN_U8, 1, 0},  {"head.bias", shape, 4096, RANKRUN_U8, 1, 1},
    {"head.weight", shape, 4096, RANKRUN_U8, 1, 2},   {"hidden.empty", (const int64_t[]){0}, 0, RANKRUN_U8, 1, 3},
    {"hidden.weight", shape, 4096, RANKRUN_U8, 1, 4}, {"tied.weight", shape, 4096, RANKRUN_U8, 1, 4},
};

static const machine *host(void)
{
    static cpu_info cpus[] = {{0, 0, 0, 0}, {1, 0, 0, 0}, {2, 2, 1, 1}, {3, 3, 1, 1}};
    static node_info nodes[] = {{0, 0, GIB}, {1, 1, GIB}};
    static machine fixed = {
        .cpus = cpus,
        .cpu_count = COUNT_OF(cpus),
        .nodes = nodes,
        .node_count = COUNT_OF(nodes),
        .memory_limit_bytes = 16 * MIB,
        .gpus = {.count = 2,
                 .gpus = {{.device = {{1}}, .free_bytes = GIB, .peers = UINT64_MAX, .has_vmm = true},
                          {.device = {{2}}, .free_bytes = GIB, .has_vmm = true}}},
    };
    fuzz_require(mask_parse("0-3", &fixed.allowed_cpus), "the machine has no CPUs");
    return &fixed;
}

static bool plan_job(setup *job, char **envp, faults *found)
{
    const config *settings = &job->settings;
    const checkpoint model = {.tensors = tensors, .tensor_count = COUNT_OF(tensors)};
    cluster_read(settings, envp, &job->place, found);
    if (plan_make(settings, host(), &job->place, &job->plan, found) == RANKRUN_OK)
        layout_make(&job->plan, settings->model.value ? &model : NULL, host(), &job->layout, found);
    if (found->count == 0 && settings->command.argv &&
        launch_prepare(&job->plan, "python3", envp, &job->launch) != RANKRUN_OK)
        faults_add(found, NO_ORIGIN, "%s", rankrun_last_error());
    return found->count == 0;
}

bool world_prepare(setup *job, int argc, char **argv, char **envp, bool *is_planned)
{
    static faults found;
    found.count = 0;
    *job = (setup){0};
    bool is_sound = config_read(argc, argv, envp, &job->settings, &found) == RANKRUN_OK;
    fuzz_require(is_sound == (found.count == 0), rankrun_last_error());
    *is_planned = job->settings.action < ACTION_INIT && plan_job(job, envp, &found);
    for (size_t i = 0; i < size_min(found.count, FAULTS_KEPT); i++)
        fuzz_require_text(found.messages[i]);
    if (found.count > 0)
        error_format("%s", found.messages[0]);
    return is_sound;
}
