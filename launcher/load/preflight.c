/* Finds what would keep a planned job's first rank from starting. A run and --check both come through here. */
#include "load/preflight.h"

#include <string.h>
#include <sys/resource.h>

#include "keep/folder.h"
#include "launcher_api/ipc.h"
#include "output/output.h"
#include "process/executable.h"
#include "process/python.h"
#include "process/unstartable.h"

enum {
    LAUNCHER_OWN_FDS = 16, /* with those of the rank that it is starting */
    MODEL_FDS = 2          /* the table, and the loader's socket or a segment */
};

void preflight_check_descriptors(const layout *memory, faults *found)
{
    const plan *planned = memory->plan;
    const config *settings = planned->settings;
    /* The control socket; two streams, with a log for each; and Python's error file. */
    bool is_raw = settings->output.value == OUTPUT_RAW;
    bool has_logs = settings->log_dir.value && strcmp(settings->log_dir.value, "/dev/null") != 0;
    rlim_t per_process = 1U + (has_logs ? 4U : is_raw ? 0U : 2U), per_rank = per_process + launch_is_python(settings);
    rlim_t needed = (rlim_t)planned->local_size * per_rank + LAUNCHER_OWN_FDS;
    needed += settings->start_method.value == START_SPAWN ? 0U : per_process + 1; /* the template, and its start */
    needed += memory->has_model ? MODEL_FDS + (rlim_t)memory->files_segment_count : 0U;
    needed += settings->report.value != NULL;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && needed > limit.rlim_max)
        faults_add(found, settings->ranks.origin,
                   "%d ranks need at least %llu descriptors in the launcher, and the hard limit is %llu; raise "
                   "\"ulimit -Hn\"%s",
                   planned->local_size, (unsigned long long)needed, (unsigned long long)limit.rlim_max,
                   is_raw || has_logs ? "" : ", or use --output raw, which needs fewer");
}

/* To the kernel shared memory is a file, so RLIMIT_FSIZE applies. */
void preflight_check_file_size(const layout *memory, faults *found)
{
    const plan *planned = memory->plan;
    uint64_t largest_bytes = control_block_size_bytes(&(node_shape){
        .local_size = planned->local_size,
        .rules_bytes = planned->rules_bytes,
        .collective_bytes = collectives_area_bytes(planned->local_size),
    });
    for (size_t i = 0; i < memory->segment_count; i++) {
        if (memory->segments[i].ordinal == RANKRUN_CPU)
            largest_bytes = size_max(largest_bytes, memory->segments[i].size_bytes);
    }
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && largest_bytes > limit.rlim_cur)
        faults_add(found, planned->settings->model.origin,
                   "the job needs %s of shared memory in one piece, and the limit on a file's size, %s, holds for "
                   "that too; raise \"ulimit -f\"",
                   text_bytes(largest_bytes).text, text_bytes(limit.rlim_cur).text);
}

void preflight_check_folders(const plan *planned, faults *found)
{
    const text_setting *keep_dir = &planned->settings->keep_dir;
    if (keep_dir->value && folder_check(keep_dir->value) != RANKRUN_OK)
        faults_add(found, keep_dir->origin, "%s", rankrun_last_error());
    if (output_check_logs(planned->settings, planned->local_size) != RANKRUN_OK)
        faults_add(found, NO_ORIGIN, "%s", rankrun_last_error());
}

/* A wrapper that PYTHON_EXEC names may enter a container, where the files are others. */
static bool reads_script_here(const launch *command, exec_forecast program)
{
    const config *settings = command->plan->settings;
    bool is_module = settings->module.value && !settings->run_path.value;
    bool may_be_wrapper = getenv("PYTHON_EXEC") && program.is_script;
    return command->is_python && !is_module && !may_be_wrapper;
}

static rankrun_status check_script(const command_setting *command, faults *found)
{
    scoped_free char *script = argument_expand(command->argv[0], 0);
    if (!script)
        return error_no_memory();
    /* Python also runs a folder inside a zip file, and takes "-" and the like for its own options. */
    if (script[0] != '-' && access(script, R_OK) < 0 && (errno == ENOENT || errno == EACCES)) {
        const char *cause = strerror(errno), *fix = errno == ENOENT ? "check its spelling" : "check its permissions";
        faults_add(found, NO_ORIGIN, "Python can't open file %s: %s; %s", text_quote(script).text, cause, fix);
    }
    return RANKRUN_OK;
}

/* Only --check asks. A run learns it from its template, without the wait for one more interpreter. */
static bool lacks_fork_server(const launch *command, const char *python, char **envp)
{
    const config *settings = command->plan->settings;
    return settings->action == ACTION_CHECK && command->is_python && settings->start_method.value == START_FORKSERVER &&
           !python_has_package(python, envp, "rankrun");
}

rankrun_status preflight_check_program(const launch *command, faults *found, int *exit_status)
{
    /* The first process is local rank 0, or else a template, which has no rank's variables. */
    const config *settings = command->plan->settings;
    scoped(env_list_free) env_list own = {0};
    scoped_free char **envp = NULL;
    scoped_free char **argv = NULL;
    rankrun_status status = settings->start_method.value == START_SPAWN
                                ? launch_rank_env(command, 0, &(launch_attempt){.run_id = ""}, &own)
                                : env_list_settle(&own);
    if (status == RANKRUN_OK)
        status = env_list_merge(&command->common_env, &own, &envp);
    if (status == RANKRUN_OK)
        status = launch_rank_argv(command, 0, &argv);
    if (status != RANKRUN_OK)
        return status;

    exec_forecast program = executable_forecast(argv, envp);
    if (program.exec_errno != 0) {
        *exit_status = unstartable_explain(argv[0], envp, program.exec_errno);
        faults_add(found, NO_ORIGIN, "%s", rankrun_last_error());
        return RANKRUN_OK;
    }
    if (reads_script_here(command, program))
        status = check_script(&settings->command, found);
    if (status == RANKRUN_OK && found->count == 0 && lacks_fork_server(command, argv[0], envp)) {
        *exit_status = EXIT_FAILURE; /* the template's */
        faults_add(found, NO_ORIGIN,
                   "forkserver needs the rankrun package, which %s lacks; install it there, or name another "
                   "interpreter in PYTHON_EXEC",
                   text_quote(argv[0]).text);
    }
    return status;
}
