/* Reads a process's threads from /proc. */
#include "base/threads.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/io.h"

/* jemalloc 5, which pyarrow loads, keeps this thread in the parent across a fork; the child works without it. */
static const char JEMALLOC_THREAD[] = "jemalloc_bg_thd";
static const char DISPENSABLE_THREAD[] = "rankrun-idle";

void threads_mark_dispensable(void)
{
    prctl(PR_SET_NAME, DISPENSABLE_THREAD);
}

static bool is_needed(const char *tasks, const char *id)
{
    char path[64], name[32];
    snprintf(path, sizeof path, "%s/%.16s/comm", tasks, id);
    if (io_read_text(path, name, sizeof name) < 0)
        return true;
    name[strcspn(name, "\n")] = '\0';
    return strcmp(name, JEMALLOC_THREAD) != 0 && strcmp(name, DISPENSABLE_THREAD) != 0;
}

int threads_count(pid_t pid)
{
    char tasks[32];
    snprintf(tasks, sizeof tasks, "/proc/%d/task", pid);
    DIR *folder = opendir(tasks);
    if (!folder)
        return 1;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && is_needed(tasks, entry->d_name);
    closedir(folder);
    return count > 0 ? count : 1;
}
