/* What /proc tells about other processes. It uses only the files that sandboxes have too. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef void procfs_visitor(pid_t pid, void *context);

void procfs_list_processes(procfs_visitor *visit, void *context);

/* -1 if the process has ended, whether or not it has been reaped. */
pid_t procfs_parent_of(pid_t pid);

/* Whether the signal would be thrown away. False if the system does not tell. */
bool procfs_discards_signal(pid_t pid, int signal_number);
