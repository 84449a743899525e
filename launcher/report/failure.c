/* Prints the report of a failed attempt: which rank failed first, why, and how the others ended. */
#include "report/failure.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "config/config.h"
#include "io/say.h"
#include "launcher_api/base.h"
#include "process/child.h"

enum {
    MOST_ENDINGS = 6
};

phrase failure_host_name(void)
{
    phrase name = {"this host"};
    gethostname(name.text, sizeof name.text - 1);
    return name;
}

failure_summary failure_summarise(const attempt_outcome *outcome)
{
    const rank_outcome *rank = &outcome->ranks[outcome->failed];
    char cause[512] = "", reason[64] = "";
    if (rank->fault)
        snprintf(cause, sizeof cause, "%swrote to read-only tensor %s and ",
                 rank->fault->head.value == rank->pid ? "" : "had a child that ", rank->fault->name.text);
    if (rank->was_out_of_memory)
        snprintf(reason, sizeof reason, ": the kernel ran out of memory");
    else if (rank->raised.pid != 0 && rank->signal_sent != 0 && WIFSIGNALED(rank->wait_status))
        snprintf(reason, sizeof reason, " while it was exiting with an exception");
    else if (rank->missed_peer >= 0)
        snprintf(reason, sizeof reason, " after it was told that rank %d was gone", rank->missed_peer);
    failure_summary summary;
    snprintf(summary.text, sizeof summary.text, "rank %d (pid %d) %s%s%s", outcome->first_rank + outcome->failed,
             rank->pid, cause, child_ending_text(rank->wait_status).text, reason);
    return summary;
}

/* Turns a tensor's name, as text_quote() gives it, into a pattern that the user can paste. A "?" replaces each byte
 * that was escaped, or that is special in a pattern, a config or a shell's quotes. */
static phrase pattern_for(const char *quoted)
{
    phrase pattern = {""};
    char *out = pattern.text;
    for (const char *in = quoted + 1; *in && *in != '"'; out++) {
        *out = (char)(strchr("\\*[,;#=:' ", *in) ? '?' : *in);
        in += *in != '\\' ? 1 : strnlen(in, in[1] == 'x' ? 4 : 2);
    }
    return pattern;
}

static void say_fix(const rank_outcome *rank, int number, bool has_policy_flag)
{
    if (rank->was_out_of_memory)
        say(SAY_ERROR, "run fewer ranks, hold large tensors as readonly or cow, or raise the memory limit");
    if (!rank->fault)
        return;
    phrase pattern = pattern_for(rank->fault->name.text);
    if (!rank->fault->takes_job_rules)
        say(SAY_ERROR, "to write to that tensor, create, load, publish or send its bundle as cow or clone");
    else if (has_policy_flag)
        say(SAY_ERROR, "to train that tensor, add --policy '%d:%s=cow' after the other policies", number, pattern.text);
    else
        say(SAY_ERROR, "to train that tensor, add \"cow = %s\" under [rank %d]", pattern.text, number);
    if (rank->fault->takes_job_rules)
        say(SAY_ERROR, "under PyTorch's DDP, call rankrun.prepare_ddp() first, and give all ranks the same policies");
}

static void say_tail(const char *stderr_tail)
{
    static const struct {
        const char *sign, *fix;
    } causes[] = {
        {"error while loading shared libraries",
         "a shared library is missing: install it and run ldconfig, or add its folder to LD_LIBRARY_PATH"},
        {"No module named 'rankrun'", "that Python lacks the rankrun package: install it there, or name another "
                                      "interpreter in PYTHON_EXEC"},
        {"BdbQuit", "a debugger found no input: run the job from a terminal, or name that rank with --stdin"},
        {"/env: ", "the interpreter may be missing: install it, or correct the script's #! line"},
    };
    if (!*stderr_tail)
        return;
    say(SAY_ERROR, "its last lines of stderr:");
    for (const char *line = stderr_tail, *end = line; *end; line = end + 1) {
        end = strchrnul(line, '\n');
        say(SAY_ERROR, "  | %.*s", (int)(end - line), line);
    }
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (strstr(stderr_tail, causes[i].sign))
            say(SAY_ERROR, "%s", causes[i].fix);
    }
}

void failure_say_last_words(const attempt_outcome *outcome)
{
    if (outcome->crash_stack && *outcome->crash_stack) {
        say(SAY_ERROR, "the signal came here:");
        say_verbatim(outcome->crash_stack);
    }
    if (*outcome->exception)
        say(SAY_ERROR, "%s %s", outcome->was_only_printed ? "its last traceback ends in" : "it raised",
            outcome->exception);
    say_tail(outcome->stderr_tail);
}

static phrase ending_text(const rank_outcome *rank)
{
    if (rank->pid == 0)
        return (phrase){"never started"};
    phrase ending = child_ending_text(rank->wait_status);
    bool died_of_it = WIFSIGNALED(rank->wait_status) && WTERMSIG(rank->wait_status) == rank->signal_sent;
    if (died_of_it)
        snprintf(ending.text, sizeof ending.text, "%s %.32s",
                 rank->signal_sent == SIGKILL ? "had to be killed with" : "got",
                 child_signal_name(rank->signal_sent).text);
    else if (WIFSIGNALED(rank->wait_status))
        snprintf(ending.text, sizeof ending.text, "died of %.32s", child_signal_name(WTERMSIG(rank->wait_status)).text);
    return ending;
}

/* Prints how each other rank ended, naming together those that ended alike. */
static void print_others(FILE *out, const attempt_outcome *outcome)
{
    bool is_printed[CONFIG_MAX_RANKS] = {0};
    is_printed[outcome->failed] = true;
    id_range ranges[CONFIG_MAX_RANKS / 2];
    for (int first = 0, endings = 0; first < outcome->rank_count; first++) {
        if (is_printed[first])
            continue;
        if (endings++ == MOST_ENDINGS) {
            fputs("; and more", out);
            return;
        }
        phrase ending = ending_text(&outcome->ranks[first]);
        range_set alike = {.ranges = ranges};
        for (int i = first; i < outcome->rank_count; i++) {
            if (!is_printed[i] && strcmp(ending_text(&outcome->ranks[i]).text, ending.text) == 0) {
                range_set_append(&alike, outcome->first_rank + i);
                is_printed[i] = true;
            }
        }
        fputs(alike.highest_named > outcome->first_rank + first ? "; ranks " : "; rank ", out);
        range_set_print(&alike, out);
        fprintf(out, " %s", ending.text);
    }
}

/* CUDA gives this error for any bad address, and does not say which it was. */
static void say_gpu_suspect(const attempt_outcome *outcome)
{
    const rank_outcome *rank = &outcome->ranks[outcome->failed];
    const char *sign = "illegal memory access";
    if (!rank->fault && rank->gpu_readonly && (strstr(outcome->exception, sign) || strstr(outcome->stderr_tail, sign)))
        say(SAY_ERROR,
            "a kernel that writes to a read-only tensor causes that error, and this rank had some, such as %s; to find "
            "the write, set CUDA_LAUNCH_BLOCKING=1",
            rank->gpu_readonly->name.text);
}

void failure_say(const attempt_outcome *outcome)
{
    int number = outcome->first_rank + outcome->failed;
    say(SAY_ERROR, "%s", failure_summarise(outcome).text);
    say_fix(&outcome->ranks[outcome->failed], number, outcome->has_policy_flag);
    failure_say_last_words(outcome);
    say_gpu_suspect(outcome);

    char others[1024] = "";
    FILE *out = fmemopen(others, sizeof others - 1, "w");
    if (out) {
        print_others(out, outcome);
        fclose(out);
    }
    say(SAY_ERROR, "on host %s, rank %d failed%s%s", failure_host_name().text, number, *others ? " first" : "", others);
    if (outcome->log_folder)
        say(SAY_ERROR, "the logs are in %s", text_quote(outcome->log_folder).text);
}
