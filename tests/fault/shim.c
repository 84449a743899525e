/* Preloaded into a job: counts each process's calls in the ledger, and fails the one that the ledger names. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ledger.h"

/* Gives a function the symbol of one in libc, without having to repeat the header's prototype. */
#define REPLACES(function) __asm__(#function) __attribute__((visibility("default")))

static ledger *book;
static ledger_process *self;

static void enter_process(const char *name, const char *suffix)
{
    int index = book->process_count++;
    if (index >= LEDGER_MAX_PROCESSES)
        abort();
    self = &book->processes[index];
    snprintf(self->name, sizeof self->name, "%.32s%.12s", name, suffix);
}

/* Copied by fork(), unlike the ledger. */
static int fork_ordinal;

static void count_fork(void)
{
    fork_ordinal = ++self->forks;
}

static void enter_child(void)
{
    char suffix[16];
    snprintf(suffix, sizeof suffix, ".%d", fork_ordinal);
    enter_process(self->name, suffix);
}

__attribute__((constructor)) static void open_ledger(void)
{
    const char *path = getenv(LEDGER_VARIABLE), *rank = getenv("RANK");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    book = mmap(NULL, sizeof *book, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (book == MAP_FAILED || close(fd) < 0 || pthread_atfork(count_fork, NULL, enter_child) != 0)
        abort();
    enter_process(program_invocation_short_name, rank ? rank : "");
}

static bool must_fail(call_kind call, int errno_value)
{
    if (!self)
        return false;
    int ordinal = ++self->calls[call];
    const fault_point *point = &book->point;
    bool is_due = point->is_lasting ? ordinal >= point->ordinal : ordinal == point->ordinal;
    if (call != point->call || !is_due || strcmp(self->name, point->process) != 0)
        return false;
    book->was_reached = true;
    errno = errno_value;
    return true;
}

/* Each of these functions takes at most six integers or pointers, which travel in registers. One shape thus serves. */
typedef long any_call(long, long, long, long, long, long);

#define WRAPPER(function, errno_value, result)                                                                         \
    any_call wrapped_##function REPLACES(function);                                                                    \
    long wrapped_##function(long a, long b, long c, long d, long e, long f)                                            \
    {                                                                                                                  \
        if (must_fail(CALL_##function, errno_value))                                                                   \
            return result;                                                                                             \
        return ((any_call *)dlsym(RTLD_NEXT, #function))(a, b, c, d, e, f);                                            \
    }
PLAIN_CALLS(WRAPPER)

/* Asking for seals fails only for what has none. */
int wrapped_fcntl(int fd, int command, long argument) REPLACES(fcntl);
int wrapped_fcntl(int fd, int command, long argument)
{
    if (command != F_GET_SEALS && must_fail(CALL_fcntl, EMFILE))
        return -1;
    return ((__typeof__(fcntl) *)dlsym(RTLD_NEXT, "fcntl"))(fd, command, argument);
}

/* A file system may fail to answer, but the kernel always knows its own sockets and memory. */
int wrapped_fstat(int fd, struct stat *status) REPLACES(fstat);
int wrapped_fstat(int fd, struct stat *status)
{
    int result = (int)syscall(SYS_fstat, fd, status);
    bool is_stored = result == 0 && status->st_nlink > 0 && !S_ISSOCK(status->st_mode);
    return is_stored && must_fail(CALL_fstat, EIO) ? -1 : result;
}

/* dlsym() may allocate, so the allocator is reached by glibc's other names for it. */
void *libc_malloc(size_t size_bytes) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size_bytes) __asm__("__libc_calloc");
void *libc_realloc(void *block, size_t size_bytes) __asm__("__libc_realloc");

void *wrapped_malloc(size_t size_bytes) REPLACES(malloc);
void *wrapped_malloc(size_t size_bytes)
{
    return must_fail(CALL_allocation, ENOMEM) ? NULL : libc_malloc(size_bytes);
}

void *wrapped_calloc(size_t count, size_t size_bytes) REPLACES(calloc);
void *wrapped_calloc(size_t count, size_t size_bytes)
{
    return must_fail(CALL_allocation, ENOMEM) ? NULL : libc_calloc(count, size_bytes);
}

void *wrapped_realloc(void *block, size_t size_bytes) REPLACES(realloc);
void *wrapped_realloc(void *block, size_t size_bytes)
{
    return must_fail(CALL_allocation, ENOMEM) ? NULL : libc_realloc(block, size_bytes);
}

/* The launcher reports only the first failure, so a crash after it would pass unseen. */
pid_t wrapped_wait4(pid_t pid, int *wait_status, int options, struct rusage *usage) REPLACES(wait4);
pid_t wrapped_wait4(pid_t pid, int *wait_status, int options, struct rusage *usage)
{
    int status = 0;
    pid_t reaped = ((__typeof__(wait4) *)dlsym(RTLD_NEXT, "wait4"))(pid, &status, options, usage);
    if (reaped <= 0)
        return reaped;
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM && WTERMSIG(status) != SIGKILL)
        book->crash_signal = WTERMSIG(status);
    if (wait_status)
        *wait_status = status;
    return reaped;
}

pid_t wrapped_waitpid(pid_t pid, int *wait_status, int options) REPLACES(waitpid);
pid_t wrapped_waitpid(pid_t pid, int *wait_status, int options)
{
    return wrapped_wait4(pid, wait_status, options, NULL);
}
