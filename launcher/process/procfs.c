/* Reads about processes under /proc. */
#include "process/procfs.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launcher_api/base.h"

void procfs_list_processes(procfs_visitor *visit, void *context)
{
    DIR *folder = opendir("/proc");
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0)
            visit(pid, context);
    }
    closedir(folder);
}

pid_t procfs_parent_of(pid_t pid)
{
    char path[64], line[256]; /* "PID (NAME) STATE PARENT ..." */
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *rest = io_read_text(path, line, sizeof line) > 0 ? strrchr(line, ')') : NULL;
    if (!rest || strlen(rest) < sizeof ") S " || strchr("ZX", rest[2]))
        return -1;
    return (pid_t)strtol(rest + strlen(") S "), NULL, 10);
}

static uint64_t signal_set_in(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 16) : 0;
}

bool procfs_discards_signal(pid_t pid, int signal_number)
{
    char path[64], status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (io_read_text(path, status, sizeof status) < 0)
        return false;
    return (signal_set_in(status, "\nSigIgn:") & ~signal_set_in(status, "\nSigBlk:")) >> (signal_number - 1) & 1;
}
