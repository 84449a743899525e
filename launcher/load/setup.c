/* Gathers what the plan is made from, and makes it. */
#include "load/setup.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "load/model.h"
#include "load/preflight.h"
#include "process/installation.h"

/* A fault in the input has been recorded, and is no failure of the launcher's. */
static rankrun_status unless_recorded(rankrun_status status)
{
    return status == RANKRUN_E_INVALID ? RANKRUN_OK : status;
}

static bool is_for_gpus(const char *name)
{
    static const char *const prefixes[] = {"CUDA_", "RANKRUN_CUDART", "HIP_", "ROCR_", "ZE_", "ONEAPI_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

/* The plan and the GPU owner must see the GPUs as the ranks do. setenv() would search the environment once for each. */
static rankrun_status adopt_gpu_variables(const config *settings)
{
    static env_list adopted;
    for (size_t i = 0; i < settings->env_count; i++) {
        if (!is_for_gpus(settings->env[i].name))
            continue;
        if (adopted.count == 0)
            env_list_set_all(&adopted, environ);
        env_list_set(&adopted, settings->env[i].name, settings->env[i].value);
    }
    if (adopted.count == 0 && !adopted.out_of_memory)
        return RANKRUN_OK;
    rankrun_status status = env_list_settle(&adopted);
    if (status == RANKRUN_OK)
        environ = adopted.entries;
    return status;
}

/* A dry run only shows the plan, which may be for a program that is yet to be written. */
static bool needs_preflight(const config *settings)
{
    return settings->action == ACTION_RUN || settings->action == ACTION_CHECK;
}

static rankrun_status prepare_launch(setup *self, faults *found)
{
    const config *settings = &self->settings;
    const char *python = launch_is_python(settings) ? installation_python() : NULL;
    rankrun_status status = launch_prepare(&self->plan, python, environ, &self->launch);
    if (status == RANKRUN_OK && needs_preflight(settings) && settings->command.argv)
        status = preflight_check_program(&self->launch, found, &self->program_status);
    if (status == RANKRUN_E_INVALID)
        faults_add(found, NO_ORIGIN, "%s", rankrun_last_error());
    return unless_recorded(status);
}

/* Makes the plan and the layout, in place of any earlier ones. Any fault of theirs gives RANKRUN_E_INVALID. */
static rankrun_status make_plan(setup *self, bool has_model, faults *found)
{
    size_t earlier_faults = found->count;
    layout_free(&self->layout);
    plan_free(&self->plan);
    rankrun_status status = plan_make(&self->settings, &self->host, &self->place, &self->plan, found);
    if (status == RANKRUN_OK)
        status = layout_make(&self->plan, has_model ? &self->model : NULL, &self->host, &self->layout, found);
    return status == RANKRUN_OK && found->count > earlier_faults ? RANKRUN_E_INVALID : status;
}

rankrun_status setup_prepare(setup *self, faults *found)
{
    const config *settings = &self->settings;
    rankrun_status status = adopt_gpu_variables(settings);
    if (status == RANKRUN_OK)
        status = machine_probe(binding_parts_needed(settings), binding_gpus_to_measure(settings), &self->host);
    if (status == RANKRUN_OK)
        status = unless_recorded(cluster_read(settings, environ, &self->place, found));
    if (status != RANKRUN_OK)
        return status;
    if (!settings->model.value && settings->tie_count > 0)
        say(SAY_NOTICE, "%s: a tie does nothing in a job with no model", origin_text(settings->ties[0].origin).text);
    /* A controller may have given its bundle as the model already. */
    bool has_model = self->model.bundle_fd > 0 || (settings->model.value && model_open(settings, &self->model, found));
    status = make_plan(self, has_model, found);
    if (status != RANKRUN_OK)
        return unless_recorded(status);
    preflight_check_descriptors(&self->layout, found);
    if (needs_preflight(settings)) {
        preflight_check_file_size(&self->layout, found);
        preflight_check_folders(&self->plan, found);
    }
    return found->count > 0 ? RANKRUN_OK : prepare_launch(self, found);
}

rankrun_status setup_join_round(setup *self, const cluster_round *round, faults *found)
{
    bool has_changed;
    rankrun_status status = model_refresh(&self->model, &self->layout, &self->host, &has_changed, found);
    if (status != RANKRUN_OK || found->count > 0)
        return status;
    cluster_join(&self->place, round);
    launch_free(&self->launch);
    status = make_plan(self, self->layout.has_model, found);
    return status == RANKRUN_OK ? launch_prepare(&self->plan, installation_python(), environ, &self->launch) : status;
}

void setup_free(setup *self)
{
    launch_free(&self->launch);
    layout_free(&self->layout);
    plan_free(&self->plan);
    checkpoint_close(&self->model);
    cluster_free(&self->place);
    machine_free(&self->host);
    config_free(&self->settings);
}
