/* The command line that ranks and templates start with. */
#include "plan/launch.h"

#include <stdlib.h>
#include <string.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "plan/launch_env.h"

enum {
    MOST_ADDED_WORDS = 9 /* of the interpreter and the fork server, around PROGRAM */
};

static bool has_macro(char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strstr(words[i], LOCAL_RANK_MACRO))
            return true;
    }
    return false;
}

bool launch_is_python(const config *settings)
{
    if (!settings->command.argv)
        return false;
    const char *extension = strrchr(settings->command.argv[0], '.');
    bool looks_like_python = settings->module.value || (extension && strcmp(extension, ".py") == 0);
    /* As in torchrun, --run-path beats --no-python. */
    return settings->run_path.value || (looks_like_python && !settings->no_python.value);
}

void launch_check(const config *settings, faults *found)
{
    const command_setting *command = &settings->command;
    if (settings->start_method.value == START_FORK && has_macro(command->argv, command->argc))
        faults_add(found, command->origin,
                   "%s cannot be replaced under the fork start method, where one process reads the arguments for all "
                   "ranks; read LOCAL_RANK after rankrun's init, or use spawn or forkserver",
                   LOCAL_RANK_MACRO);
    if (settings->start_method.value == START_FORKSERVER && has_macro(command->argv, command->argc > 0))
        faults_add(found, command->origin,
                   "%s cannot be replaced in the program's name under the forkserver start method, where all ranks "
                   "come from one program; use spawn",
                   LOCAL_RANK_MACRO);
    launch_env_check(settings, found);
}

/* Writes the words up to the program's own arguments, and counts them. */
static size_t write_python_words(const config *settings, const char *python, const char **words)
{
    bool is_module = settings->module.value && !settings->run_path.value;
    const char **next = words;
    *next++ = python;
    *next++ = "-u";
    if (settings->start_method.value != START_FORKSERVER) {
        if (is_module)
            *next++ = "-m";
        *next++ = settings->command.argv[0];
        return (size_t)(next - words);
    }
    *next++ = "-c";
    *next++ = LAUNCH_FORK_SERVER;
    if (settings->verbosity == SAY_ERROR)
        *next++ = "--quiet";
    *next++ = "--preload";
    *next++ = settings->preload.value;
    *next++ = is_module ? "--module" : "--script";
    *next++ = settings->command.argv[0];
    *next++ = "--";
    return (size_t)(next - words);
}

rankrun_status launch_prepare(const plan *job, const char *python, char *const *envp, launch *result)
{
    const command_setting *command = &job->settings->command;
    *result = (launch){
        .plan = job,
        .is_python = launch_is_python(job->settings),
        .argv = calloc(MOST_ADDED_WORDS + command->argc + 1, sizeof(char *)),
        .first_argument = 1,
        .argv_differs = has_macro(command->argv, command->argc),
    };
    if (!result->argv)
        return error_no_memory();
    if (result->is_python)
        result->first_argument = write_python_words(job->settings, python, result->argv);
    else if (command->argc > 0) /* --check needs none */
        result->argv[0] = command->argv[0];
    for (size_t i = 1; i < command->argc; i++)
        result->argv[result->first_argument + i - 1] = command->argv[i];
    return launch_env_prepare(result, envp);
}

void launch_free(launch *self)
{
    free(self->argv);
    env_list_free(&self->common_env);
    *self = (launch){0};
}

rankrun_status launch_rank_argv(const launch *self, int local_rank, char ***argv)
{
    /* No number is longer than the macro, so no word grows. */
    size_t count = 0, text_size_bytes = 0;
    for (; self->argv[count]; count++)
        text_size_bytes += strlen(self->argv[count]) + 1;
    char **words = *argv = malloc((count + 1) * sizeof(char *) + text_size_bytes);
    if (!words)
        return error_no_memory();

    char *next = (char *)(words + count + 1);
    for (size_t i = 0; i < count; i++) {
        char *expanded = argument_expand(self->argv[i], local_rank);
        if (!expanded) {
            free(memory_take(argv));
            return error_no_memory();
        }
        words[i] = next;
        next = stpcpy(next, expanded) + 1;
        free(expanded);
    }
    words[count] = NULL;
    return RANKRUN_OK;
}
