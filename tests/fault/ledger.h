/* The file that the sweep and every process of its job map: which call is to fail, and which calls were made. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

#define LEDGER_VARIABLE "FAULT_LEDGER"

/* X(function, the errno that it fails with, what it then returns).
 *
 * Left out are the calls that cannot fail when their arguments are sound, such as kill() and sigprocmask(), and
 * vfork(), whose child would return through the wrapper's frame. */
// clang-format off
#define PLAIN_CALLS(X)                                                                                                 \
    X(access, EIO, -1) X(bind, ENOMEM, -1) X(dup2, EMFILE, -1) X(dup3, EMFILE, -1) X(epoll_create1, EMFILE, -1)        \
    X(epoll_ctl, ENOMEM, -1) X(epoll_wait, EINTR, -1) X(execvp, ENOMEM, -1) X(faccessat, EIO, -1) X(fchmod, EIO, -1)   \
    X(fchown, EIO, -1) X(fopen, EMFILE, 0) X(fork, ENOMEM, -1) X(fstatat, EIO, -1) X(fsync, EIO, -1)                   \
    X(ftruncate, ENOSPC, -1) X(getcwd, ENOMEM, 0) X(getrandom, ENOSYS, -1) X(linkat, ENOSPC, -1) X(lstat, EIO, -1)     \
    X(madvise, ENOMEM, -1) X(memfd_create, EMFILE, -1) X(mkdir, ENOSPC, -1) X(mkdtemp, ENOSPC, 0) X(mmap, ENOMEM, -1)  \
    X(mremap, ENOMEM, -1) X(open, EMFILE, -1) X(openat, EMFILE, -1) X(opendir, EMFILE, 0) X(pipe2, EMFILE, -1)         \
    X(poll, ENOMEM, -1) X(prctl, EPERM, -1) X(pread, EIO, -1) X(preadv, EIO, -1) X(pthread_create, EAGAIN, EAGAIN)     \
    X(read, EIO, -1) X(readlink, EIO, -1) X(readlinkat, EIO, -1) X(realpath, EIO, 0) X(recv, ENOMEM, -1)               \
    X(recvmsg, ENOMEM, -1) X(renameat, EIO, -1) X(sched_getaffinity, EPERM, -1) X(sched_setaffinity, EPERM, -1)        \
    X(send, ENOMEM, -1) X(sendmsg, ENOMEM, -1) X(setrlimit, EPERM, -1) X(setsockopt, ENOMEM, -1)                       \
    X(signalfd, EMFILE, -1) X(socket, EMFILE, -1) X(socketpair, EMFILE, -1) X(stat, EIO, -1) X(write, ENOSPC, -1)
// clang-format on

/* The first three have wrappers of their own. "allocation" is malloc(), calloc() and realloc(), whoever calls them. */
#define ALL_CALLS(X) X(allocation, ENOMEM, 0) X(fcntl, EMFILE, -1) X(fstat, EIO, -1) PLAIN_CALLS(X)

#define CALL_ENUMERATOR(function, errno_value, result) CALL_##function,
typedef enum {
    ALL_CALLS(CALL_ENUMERATOR) CALL_COUNT
} call_kind;

enum {
    LEDGER_MAX_PROCESSES = 32,
    PROCESS_NAME_BYTES = 48
};

/* A process has the same name in every run: "rankrun", "rankrun.1" for the first that it forks, "fault_rank0". */
typedef struct {
    char name[PROCESS_NAME_BYTES];
    atomic_int calls[CALL_COUNT];
    atomic_int forks;
} ledger_process;

typedef struct {
    char process[PROCESS_NAME_BYTES];
    call_kind call;
    int ordinal;     /* from 1; with 0 nothing fails */
    bool is_lasting; /* every later call of the kind fails too */
} fault_point;

typedef struct {
    fault_point point;
    atomic_bool was_reached;
    atomic_int crash_signal; /* what a process of the job died of, if it crashed */
    atomic_int process_count;
    ledger_process processes[LEDGER_MAX_PROCESSES];
} ledger;
