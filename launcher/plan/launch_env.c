/* The variables that ranks get: torchrun's, the user's and the cluster's. */
#include "plan/launch_env.h"

#include <stdlib.h>
#include <string.h>

#include "config/environment.h"
#include "launcher_api/base.h"

/* What the launcher sets. A template must not inherit one that differs between ranks or attempts. */
static const struct {
    const char *name;
    const char *setting; /* that chooses its value, if one does */
} own_variables[] = {
    {"RANK", NULL},
    {"LOCAL_RANK", NULL},
    {"ROLE_RANK", NULL},
    {"GROUP_RANK", "node_rank"},
    {"WORLD_SIZE", "ranks"},
    {"LOCAL_WORLD_SIZE", "ranks"},
    {"ROLE_WORLD_SIZE", "ranks"},
    {"GROUP_WORLD_SIZE", "nnodes"},
    {"ROLE_NAME", "role"},
    {"MASTER_ADDR", "master_addr"},
    {"MASTER_PORT", "master_port"},
    {"TORCHELASTIC_RUN_ID", "rdzv_id"},
    {"TORCHELASTIC_RESTART_COUNT", NULL},
    {"TORCHELASTIC_MAX_RESTARTS", "max_restarts"},
    {"TORCHELASTIC_USE_AGENT_STORE", NULL},
};

static void check_name(const char *name, origin where, faults *found)
{
    for (size_t i = 0; i < COUNT_OF(own_variables); i++) {
        if (strcmp(name, own_variables[i].name) != 0)
            continue;
        if (own_variables[i].setting)
            faults_add(found, where, "rankrun sets %s itself; set %s under [job] instead", name,
                       own_variables[i].setting);
        else
            faults_add(found, where, "rankrun sets %s itself; remove this line", name);
    }
}

void launch_env_check(const config *settings, faults *found)
{
    for (size_t i = 0; i < settings->env_count; i++)
        check_name(settings->env[i].name, settings->env[i].origin, found);
    for (size_t i = 0; i < settings->rank_setting_count; i++) {
        const rank_setting *setting = &settings->rank_settings[i];
        if (setting->kind == RANK_ENV)
            check_name(setting->name, setting->origin, found);
    }
}

static void apply_edits(env_list *env, const env_edit *edits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        env_list_set(env, edits[i].name, edits[i].value);
}

static void set_job_variables(env_list *env, const plan *job)
{
    for (size_t i = 0; i < COUNT_OF(own_variables); i++)
        env_list_set(env, own_variables[i].name, NULL);
    env_list_set_number(env, "GROUP_RANK", job->place->node_rank);
    env_list_set_number(env, "WORLD_SIZE", job->world_size);
    env_list_set_number(env, "LOCAL_WORLD_SIZE", job->local_size);
    env_list_set_number(env, "ROLE_WORLD_SIZE", job->world_size);
    env_list_set_number(env, "GROUP_WORLD_SIZE", job->place->node_count);
    env_list_set(env, "ROLE_NAME", job->settings->role.value);
    env_list_set(env, "MASTER_ADDR", job->place->master_addr);
    env_list_set_number(env, "TORCHELASTIC_MAX_RESTARTS", job->place->max_restarts);
    env_list_set(env, "TORCHELASTIC_USE_AGENT_STORE", job->place->use_agent_store);
}

/* Under ROCm, HIP's variable beats CUDA's. */
static const char *visibility_variable(const launch *self)
{
    const char *for_hip = env_list_get(&self->common_env, "HIP_VISIBLE_DEVICES");
    return for_hip && *for_hip && self->plan->gpu_count == 0 ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
}

/* What CUDA_VISIBLE_DEVICES is for a rank under --virtual-local-rank: the entry of the job's list that is its GPU. */
static rankrun_status find_visible_device(const launch *self, int local_rank, phrase *device)
{
    int ordinal = plan_class_of(self->plan, local_rank)->ordinal;
    int index = ordinal == RANKRUN_CPU ? local_rank : ordinal;
    const char *list = env_list_get(&self->common_env, visibility_variable(self));
    if (!list) {
        snprintf(device->text, sizeof device->text, "%d", index);
        return RANKRUN_OK;
    }
    const char *entry = list;
    for (int i = 0; i < index; i++) {
        entry = strchr(entry, ',');
        if (!entry++)
            return error_set(RANKRUN_E_INVALID,
                             "--virtual-local-rank has no GPU for local rank %d in %s=%s; list more GPUs, or "
                             "start fewer ranks",
                             local_rank, visibility_variable(self), text_quote(list).text);
    }
    entry += strspn(entry, " ");
    snprintf(device->text, sizeof device->text, "%.*s", (int)strcspn(entry, ", "), entry);
    return RANKRUN_OK;
}

/* The value that the rank's own sections give a variable, or NULL. */
static const char *find_rank_value(const plan *job, int local_rank, const char *name)
{
    const char *value = NULL;
    for (size_t i = 0; i < job->settings->rank_setting_count; i++) {
        const rank_setting *setting = &job->settings->rank_settings[i];
        if (setting->kind == RANK_ENV && strcmp(setting->name, name) == 0 &&
            rank_selector_matches(&setting->ranks, job->first_rank + local_rank, local_rank))
            value = setting->value;
    }
    return value;
}

/* CUDA reads a list up to its first negative number. A UUID on either side may be any GPU. */
static bool surely_hides(const char *list, const char *device)
{
    char *end;
    long own = strtol(device, &end, 10);
    bool is_numbered = end != device;
    for (const char *entry = list; *entry; entry = end + strspn(end, ", ")) {
        long number = strtol(entry, &end, 10);
        if (number < 0)
            return true;
        if (end == entry || !is_numbered || number == own)
            return false;
    }
    return true;
}

static rankrun_status check_gpu_is_visible(const launch *self, int local_rank)
{
    const plan *job = self->plan;
    int ordinal = plan_class_of(job, local_rank)->ordinal;
    const char *list = ordinal == RANKRUN_CPU ? NULL : find_rank_value(job, local_rank, "CUDA_VISIBLE_DEVICES");
    if (!list || find_rank_value(job, local_rank, "CUDA_DEVICE_ORDER"))
        return RANKRUN_OK;
    phrase device;
    rankrun_status status = find_visible_device(self, local_rank, &device);
    if (status != RANKRUN_OK || !surely_hides(list, device.text))
        return status;
    return error_set(RANKRUN_E_INVALID,
                     "rank %d is on cuda:%d, which its env.CUDA_VISIBLE_DEVICES = %s hides; list %s there, or give "
                     "the rank another device",
                     job->first_rank + local_rank, ordinal, text_quote(list).text, text_quote(device.text).text);
}

rankrun_status launch_env_prepare(launch *self, char *const *envp)
{
    const plan *job = self->plan;
    const config *settings = job->settings;
    env_list *env = &self->common_env;
    env_list_set(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    env_list_set_all(env, envp);
    apply_edits(env, job->place->edits, job->place->edit_count);
    for (size_t i = 0; i < settings->env_count; i++)
        env_list_set(env, settings->env[i].name, settings->env[i].value);
    set_job_variables(env, job);
    /* Lightning looks for the checkpoint of a requeued job only if this is set. The job's ranks count as Slurm's tasks.
     */
    if (environment_get(envp, "SLURM_NTASKS"))
        env_list_set_number(env, "SLURM_NTASKS", job->world_size);
    rankrun_status status = env_list_settle(env);
    if (status != RANKRUN_OK)
        return status;

    self->threads_given = env_list_get(env, "OMP_NUM_THREADS") != NULL;
    if (!self->threads_given && job->local_size > 1) {
        env_list_set(env, "OMP_NUM_THREADS", "1");
        status = env_list_settle(env);
    }
    phrase device;
    for (int rank = 0; settings->virtual_local_rank.value && rank < job->local_size && status == RANKRUN_OK; rank++)
        status = find_visible_device(self, rank, &device);
    for (int rank = 0; rank < job->local_size && status == RANKRUN_OK; rank++)
        status = check_gpu_is_visible(self, rank);
    return status;
}

rankrun_status launch_rank_env(const launch *self, int local_rank, const launch_attempt *attempt, env_list *env)
{
    const plan *job = self->plan;
    const config *settings = job->settings;
    int rank = job->first_rank + local_rank;
    if (local_rank == 0)
        apply_edits(env, job->place->leader_edits, job->place->leader_edit_count);
    const binding *bound = plan_binding_of(job, local_rank);
    if (bound && bound->core_count > 0 && !self->threads_given)
        env_list_set_number(env, "OMP_NUM_THREADS", bound->core_count);
    if (settings->virtual_local_rank.value) {
        phrase device;
        rankrun_status status = find_visible_device(self, local_rank, &device);
        if (status != RANKRUN_OK)
            return status;
        env_list_set(env, "CUDA_VISIBLE_DEVICES", device.text);
        env_list_set(env, visibility_variable(self), device.text);
    }
    for (size_t i = 0; i < settings->rank_setting_count; i++) {
        const rank_setting *setting = &settings->rank_settings[i];
        if (setting->kind == RANK_ENV && rank_selector_matches(&setting->ranks, rank, local_rank))
            env_list_set(env, setting->name, setting->value);
    }
    env_list_set_number(env, "RANK", rank);
    env_list_set_number(env, "ROLE_RANK", rank);
    env_list_set_number(env, "LOCAL_RANK", settings->virtual_local_rank.value ? 0 : local_rank);
    env_list_set_number(env, "MASTER_PORT", attempt->master_port);
    env_list_set(env, "TORCHELASTIC_RUN_ID", attempt->run_id);
    env_list_set_number(env, "TORCHELASTIC_RESTART_COUNT",
                        (long)job->place->first_restart_count + attempt->restart_count);
    return env_list_settle(env);
}
