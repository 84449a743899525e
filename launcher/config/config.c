/* Reads the flags, the variables and the file into one config, and checks the settings against each other. */
#include "config/config.h"

#include <string.h>

#include "config/precedence.h"
#include "config/reader.h"
#include "io/say.h"
#include "launcher_api/base.h"

static void defaults_set(reader *self)
{
    *self->config =
        (config){.verbosity = SAY_NOTICE, .master_port.value = CONFIG_NONE, .rdzv_endpoint.port = CONFIG_NONE};
    for (size_t i = 0; setting_at(i); i++) {
        const setting *each = setting_at(i);
        if (each->fallback && each->offset)
            reader_assign(self, reader_assignment(self, each, each->fallback, NO_ORIGIN));
    }
}

static bool describes_job(config_action action)
{
    return action == ACTION_RUN || action == ACTION_CHECK || action == ACTION_DRY_RUN ||
           action == ACTION_DRY_RUN_JSON || action == ACTION_PRINT_CONFIG;
}

static void json_flag_apply(reader *self)
{
    config *result = self->config;
    if (result->json.value && result->action == ACTION_DRY_RUN)
        result->action = ACTION_DRY_RUN_JSON;
    else if (result->json.value && !action_asks_job(result->action))
        faults_add(
            self->faults, result->json.origin,
            "this option goes with --dry-run, --status or --stacks; for a job's outcome as JSON, use --report FILE");
}

/* Catches "rankrun job.ini" and the like: without its flag, a config or a model is taken for the program. */
static void misplaced_file_check(reader *self)
{
    const config *result = self->config;
    if (result->command.origin.kind != ORIGIN_FLAG || result->module.value || result->no_python.value)
        return;
    const char *program = result->command.argv[0], *extension = strrchr(program, '.');
    if (extension && strcmp(extension, ".ini") == 0)
        faults_add(self->faults, NO_ORIGIN, "%s is a config, not a program; put -c before it",
                   text_quote(program).text);
    else if (extension && strcmp(extension, ".safetensors") == 0)
        faults_add(self->faults, NO_ORIGIN, "%s is a model, not a program; put --model before it",
                   text_quote(program).text);
}

static void command_check(reader *self)
{
    const config *result = self->config;
    misplaced_file_check(self);
    if (result->module.value && result->no_python.value && !result->run_path.value)
        faults_add(self->faults, result->no_python.origin,
                   "a module (%s) cannot run without Python; drop one of the two",
                   origin_text(result->module.origin).text);
    if (result->action != ACTION_RUN || result->command.argv || self->may_lack_command)
        return;
    if (result->file.value)
        faults_add(self->faults, NO_ORIGIN,
                   "no program to run; name one after the options, or add \"command = ...\" "
                   "under [job] in %s",
                   text_quote(result->file.value).text);
    else
        faults_add(self->faults, NO_ORIGIN, "no program to run; try \"rankrun -n 4 PROGRAM\" or \"rankrun --help\"");
}

/* Replaces an invalid `ranks` with a count that covers every rank that the config names, so that those are not also
 * reported as outside the job. */
static void ranks_guess(config *result)
{
    int highest = result->stdin_rank.value > 0 ? result->stdin_rank.value : 0;
    for (size_t i = 0; i < result->selector_count; i++) {
        if (result->selectors[i].set.highest_named > highest)
            highest = result->selectors[i].set.highest_named;
    }
    result->ranks.value = highest < CONFIG_MAX_RANKS ? highest + 1 : CONFIG_MAX_RANKS;
}

static void stall_check(reader *self)
{
    const config *result = self->config;
    bool is_watched = result->stall_timeout.value_ms != CONFIG_NONE;
    if (!is_watched && result->on_stall.value == ON_STALL_FAIL)
        reader_warn(self, "on_stall = fail has no effect without a stall_timeout");
    if (is_watched && result->output.value == OUTPUT_RAW && !result->log_dir.value)
        reader_warn(
            self,
            "under output = raw the launcher does not see the ranks' output, so only heartbeats and keeps count as "
            "progress for stall_timeout");
}

static void job_read(reader *self)
{
    config *result = self->config;
    variables_read(self);
    if (result->file.value)
        file_read(self, result->file.value);
    command_check(self);
    stall_check(self);
    if (self->ranks_is_invalid)
        ranks_guess(result);
    reader_check(self, NO_ORIGIN, precedence_resolve(result));
}

rankrun_status config_read(int argc, char **argv, char **envp, config *result, faults *found)
{
    size_t faults_before = found->count;
    reader self = {.config = result, .faults = found, .envp = envp};
    defaults_set(&self);
    flags_read(&self, argc, argv);
    if (result->action == ACTION_HELP || result->action == ACTION_VERSION) {
        found->count = faults_before;
        return RANKRUN_OK;
    }
    json_flag_apply(&self);
    if (describes_job(result->action))
        job_read(&self);
    if (self.out_of_memory)
        return error_no_memory();
    return found->count > faults_before ? error_set(RANKRUN_E_INVALID, "the settings have faults") : RANKRUN_OK;
}

void config_say_warnings(const config *self)
{
    for (size_t i = 0; i < self->warning_count; i++)
        say(SAY_NOTICE, "%s", self->warnings[i]);
}

void config_free(config *self)
{
    arena_free(&self->arena);
    *self = (config){0};
}
