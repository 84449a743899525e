/* Reads about processes under /proc. */
#include "process/procfs.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_SESSION = 6,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_START_TICKS = 22
};

static phrase path_of(pid_t pid, const char *name)
{
    phrase path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, name);
    return path;
}

static void list_numbers(const char *path, procfs_visitor *visit, void *context)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (isdigit((unsigned char)*entry->d_name))
            visit((pid_t)strtol(entry->d_name, NULL, 10), context);
    }
    closedir(folder);
}

void procfs_list_processes(procfs_visitor *visit, void *context)
{
    list_numbers("/proc", visit, context);
}

void procfs_list_folder(pid_t pid, const char *folder, procfs_visitor *visit, void *context)
{
    list_numbers(path_of(pid, folder).text, visit, context);
}

bool procfs_read_process(pid_t pid, process_info *info)
{
    char line[512]; /* "PID (NAME) STATE PARENT ..." */
    if (io_read_text(path_of(pid, "stat").text, line, sizeof line) <= 0)
        return false;
    char *name = strchr(line, '('), *rest = strrchr(line, ')');
    if (!name || !rest || strlen(rest) < sizeof ") S " || strchr("ZX", rest[2]))
        return false;
    *info = (process_info){.pid = pid, .state = rest[2]};
    snprintf(info->name, sizeof info->name, "%.*s", (int)(rest - name - 1), name + 1);
    long long fields[STAT_START_TICKS + 1] = {0};
    rest += strlen(") S ");
    for (size_t i = STAT_PARENT; i < COUNT_OF(fields); i++)
        fields[i] = strtoll(rest, &rest, 10);
    info->parent = (pid_t)fields[STAT_PARENT];
    info->session = (pid_t)fields[STAT_SESSION];
    info->start_ticks = fields[STAT_START_TICKS];
    info->cpu_ms = (fields[STAT_USER_TICKS] + fields[STAT_SYSTEM_TICKS]) * 1000 / sysconf(_SC_CLK_TCK);
    return true;
}

pid_t procfs_parent_of(pid_t pid)
{
    process_info info;
    return procfs_read_process(pid, &info) ? info.parent : -1;
}

const char *procfs_state_name(char state)
{
    switch (state) {
    case 'R':
        return "running";
    case 'D':
        return "in disk wait";
    case 'T':
        return "stopped";
    case 't':
        return "in a debugger";
    default:
        return "sleeping";
    }
}

phrase procfs_wait_channel(pid_t pid)
{
    phrase name;
    bool is_named = io_read_text(path_of(pid, "wchan").text, name.text, 64) > 0 && *name.text != '0';
    return is_named ? name : (phrase){""};
}

process_memory procfs_read_memory(pid_t pid)
{
    char line[256], *next = line; /* in pages: "SIZE RESIDENT SHARED ..." */
    if (io_read_text(path_of(pid, "statm").text, line, sizeof line) <= 0)
        return (process_memory){0};
    uint64_t bytes[3];
    for (size_t i = 0; i < COUNT_OF(bytes); i++)
        bytes[i] = strtoull(next, &next, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
    return (process_memory){bytes[1] - size_min(bytes[1], bytes[2]), bytes[2]};
}

static bool set_has(const char *status, const char *label, int signal_number)
{
    const char *line = strstr(status, label);
    return line && strtoull(line + strlen(label), NULL, 16) >> (signal_number - 1) & 1;
}

signal_state procfs_read_signal(pid_t pid, pid_t thread, int signal_number)
{
    char path[64], status[4096];
    snprintf(path, sizeof path, "/proc/%d/task/%d/status", pid, thread);
    if (io_read_text(path, status, sizeof status) < 0)
        return (signal_state){0};
    return (signal_state){
        .is_known = strstr(status, "\nSigCgt:") != NULL,
        .is_blocked = set_has(status, "\nSigBlk:", signal_number),
        .is_ignored = set_has(status, "\nSigIgn:", signal_number),
        .is_caught = set_has(status, "\nSigCgt:", signal_number),
    };
}

bool procfs_discards_signal(pid_t pid, int signal_number)
{
    signal_state state = procfs_read_signal(pid, pid, signal_number);
    return state.is_ignored && !state.is_blocked;
}

phrase procfs_descriptor_path(pid_t pid, int fd)
{
    char name[32];
    snprintf(name, sizeof name, "fd/%d", fd);
    return path_of(pid, name);
}
