/* Linked into each program and library of the coverage build. gcov writes its counts at exit(), but most of a job's
 * processes end by _exit(), an exec or a signal. So all processes count straight into one mapped file, NAME.counters,
 * and the counts are written once: by running the program with COVERAGE_COLLECT set.
 *
 * It makes its system calls directly, out of sight of the tests that fail them. */
#include <dlfcn.h>
#include <fcntl.h>
#include <gcov.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

extern char counters_start[], counters_end[];

/* The linker sends gcov's own writing at exit here. */
void __wrap___gcov_exit(void); // NOLINT(bugprone-reserved-identifier)
void __wrap___gcov_exit(void)  // NOLINT(bugprone-reserved-identifier)
{
}

/* A program or library that was copied elsewhere has no such file, and counts nothing. */
static void share_counters(void)
{
    Dl_info module;
    char path[PATH_MAX];
    if (!dladdr(counters_start, &module))
        return;
    snprintf(path, sizeof path, "%s.counters", module.dli_fname);
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    syscall(SYS_mmap, counters_start, counters_end - counters_start, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
            0);
    syscall(SYS_close, fd);
}

__attribute__((constructor(101))) static void start_counting(void)
{
    share_counters();
    if (getenv("COVERAGE_COLLECT")) {
        __gcov_dump();
        _exit(EXIT_SUCCESS);
    }
}
