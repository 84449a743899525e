/* Finds the job that the user means, and asks it. */
#include "inspect/client.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "inspect/endpoint.h"
#include "inspect/stacks.h"
#include "inspect/table.h"
#include "io/json_text.h"
#include "io/say.h"
#include "process/procfs.h"

enum {
    CONNECT_MS = 1000,
    STATUS_MS = 3000,
    STACKS_MS = 10000
};

static void note_if_own_job(pid_t pid, void *launchers)
{
    char path[32];
    struct stat process;
    snprintf(path, sizeof path, "/proc/%d", pid);
    if (stat(path, &process) < 0 || process.st_uid != geteuid())
        return;
    scoped_fd fd = endpoint_connect(pid, CONNECT_MS);
    if (fd >= 0 || errno == EAGAIN)
        array_append(launchers, &pid, sizeof pid);
}

static rankrun_status explain_silence(pid_t launcher)
{
    return error_set(RANKRUN_E_TIMEOUT,
                     "job %d does not answer: it has just ended, or its launcher is stopped or stuck", launcher);
}

/* The launcher of this user's that is above that process, or that is its child, as under rankrun.spawn; or 0. */
static pid_t find_related_launcher(pid_t pid)
{
    scoped(array_free) array launchers = {0};
    procfs_list_processes(note_if_own_job, &launchers);
    for (size_t i = 0; i < launchers.count; i++) {
        pid_t launcher = ((pid_t *)launchers.items)[i], above = pid;
        while (above > 0 && above != launcher)
            above = procfs_parent_of(above);
        if (above == launcher || procfs_parent_of(launcher) == pid)
            return launcher;
    }
    return 0;
}

static rankrun_status explain_no_connection(pid_t launcher)
{
    if (errno == EAGAIN)
        return explain_silence(launcher);
    if (errno == EACCES)
        return error_set(RANKRUN_E_INVALID, "job %d is another user's; ask as that user, or as root", launcher);
    if (errno != ECONNREFUSED)
        return error_system("cannot reach job %d", launcher);
    pid_t meant = find_related_launcher(launcher);
    if (meant != 0)
        return error_set(RANKRUN_E_INVALID, "process %d is not the launcher of a running job; did you mean %d?",
                         launcher, meant);
    return error_set(RANKRUN_E_INVALID,
                     procfs_parent_of(launcher) < 0
                         ? "there is no process %d, and so no such job; with no pid, rankrun finds your jobs"
                         : "process %d is not the launcher of a running job; with no pid, rankrun finds your jobs",
                     launcher);
}

/* A launcher that answers without reading the request resets the stream after its answer. */
static size_t receive(void *buffer, size_t capacity_bytes, void *fd)
{
    ssize_t got = TEMP_FAILURE_RETRY(recv(*(int *)fd, buffer, capacity_bytes, 0));
    return got > 0 ? (size_t)got : 0;
}

static rankrun_status ask(pid_t launcher, endpoint_request request, json_t **answer)
{
    scoped_fd fd = endpoint_connect(launcher, request == REQUEST_STACKS ? STACKS_MS : STATUS_MS);
    if (fd < 0)
        return explain_no_connection(launcher);
    send(fd, &(char){(char)request}, 1, MSG_NOSIGNAL);
    *answer = json_load_callback(receive, &fd, 0, NULL);
    return *answer ? RANKRUN_OK : explain_silence(launcher);
}

/* watch(1) gives its command a pipe, and the width in COLUMNS. */
static int screen_columns(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
        return size.ws_col;
    const char *given = getenv("COLUMNS");
    long columns = given ? strtol(given, NULL, 10) : 0;
    return columns > 0 && columns <= UINT16_MAX ? (int)columns : 0;
}

static rankrun_status print_json(const json_t *answer, FILE *out)
{
    size_t size_bytes;
    scoped_free char *text = json_dump_line(answer, &size_bytes);
    if (!text)
        return error_no_memory();
    fwrite(text, 1, size_bytes, out);
    return RANKRUN_OK;
}

static rankrun_status show_job(const config *settings, pid_t launcher, FILE *out)
{
    bool wants_stacks = settings->action == ACTION_STACKS;
    json_auto_t *answer = NULL;
    rankrun_status status = ask(launcher, wants_stacks ? REQUEST_STACKS : REQUEST_STATUS, &answer);
    if (status != RANKRUN_OK)
        return status;
    if (settings->json.value)
        return print_json(answer, out);
    if (wants_stacks && json_array_size(json_object_get(answer, "stacks")) > 0)
        stacks_print(json_object_get(answer, "stacks"), out);
    else
        table_print_ranks(answer, screen_columns(), out);
    return RANKRUN_OK;
}

static rankrun_status list_jobs(const config *settings, const array *launchers, FILE *out)
{
    json_t *jobs = json_array();
    json_auto_t *list = json_pack("{si so}", "version", ENDPOINT_VERSION, "jobs", jobs);
    for (size_t i = 0; list && i < launchers->count; i++) {
        pid_t launcher = ((pid_t *)launchers->items)[i];
        json_t *job = NULL;
        if (ask(launcher, REQUEST_STATUS, &job) != RANKRUN_OK)
            job = json_pack("{si ss}", "pid", launcher, "state", "not answering");
        if (json_array_append_new(jobs, job) < 0)
            return error_no_memory();
    }
    if (!list || settings->json.value)
        return print_json(list, out);
    say(SAY_NOTICE, "you have %zu jobs on this host; to see one, add its pid", launchers->count);
    table_print_jobs(jobs, screen_columns(), out);
    return RANKRUN_OK;
}

rankrun_status client_run(const config *settings, FILE *out)
{
    if (settings->asked_pid != 0)
        return show_job(settings, settings->asked_pid, out);
    scoped(array_free) array launchers = {0};
    procfs_list_processes(note_if_own_job, &launchers);
    if (launchers.count == 0)
        return error_set(RANKRUN_E_INVALID, "you have no job running on this host");
    return launchers.count == 1 ? show_job(settings, *(pid_t *)launchers.items, out)
                                : list_jobs(settings, &launchers, out);
}
