/* What /proc tells about other processes. It uses only the files that sandboxes have too, and none whose reading waits
 * for the process's memory map. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "launcher_api/base.h"

typedef void procfs_visitor(pid_t pid, void *context);

/* In ascending order. */
void procfs_list_processes(procfs_visitor *visit, void *context);

/* The numbers in a process's "task" or "fd" folder. */
void procfs_list_folder(pid_t pid, const char *folder, procfs_visitor *visit, void *context);

typedef struct {
    pid_t pid;
    pid_t parent;
    pid_t session;
    char state; /* of its main thread, as ps has it */
    char name[16];
    int64_t cpu_ms;
    int64_t start_ticks;
} process_info;

/* False if the process has ended, whether or not it has been reaped. */
bool procfs_read_process(pid_t pid, process_info *info);

/* -1 if it has ended. */
pid_t procfs_parent_of(pid_t pid);

/* "running", "sleeping", "in disk wait" and so on. */
const char *procfs_state_name(char state);

/* The kernel function that the main thread sleeps in, or "". */
phrase procfs_wait_channel(pid_t pid);

/* Resident memory. Shared is what files and shared memory back. Zeros if it cannot be read. */
typedef struct {
    uint64_t private_bytes;
    uint64_t shared_bytes;
} process_memory;

process_memory procfs_read_memory(pid_t pid);

/* How one thread stands to one signal. All false if the system does not tell. */
typedef struct {
    bool is_known;
    bool is_blocked;
    bool is_ignored;
    bool is_caught;
} signal_state;

signal_state procfs_read_signal(pid_t pid, pid_t thread, int signal_number);

/* Whether the signal would be thrown away. False if the system does not tell. */
bool procfs_discards_signal(pid_t pid, int signal_number);

/* The path by which other processes can open one of a process's descriptors. */
phrase procfs_descriptor_path(pid_t pid, int fd);
