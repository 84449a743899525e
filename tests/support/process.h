/* Runs the launcher, or any program, from a test. Every wait fails the test after a generous limit. */
#pragma once

#include <unistd.h>

#include "support/harness.h"

#define RANKRUN BIN_DIR "/rankrun"

/* A NULL-ended list of arguments. */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The same for the launcher, under the start method that this run of the tests is for. */
#define JOB(...) ARGS(RANKRUN, "--start-method", test_start_method(), __VA_ARGS__)

typedef struct {
    pid_t pid;
    int status; /* once it has ended: its exit status, or 128 + its signal */
    char *out;  /* what it has written so far; freed when the test ends */
    char *err;
    int input_fd; /* the other end of its stdin */
    int out_fd;
    int err_fd;
    size_t out_bytes;
    size_t err_bytes;
} process;

/* $TEST_START_METHOD, or "spawn". */
const char *test_start_method(void);
bool test_start_method_is(const char *method);

/* `prepare` may be NULL. It runs in the child before the exec: the place for limits, masks and a change of user. */
process process_start(const char *const *argv, void (*prepare)(void));

/* Reads until stdout, or stderr, has `text` in it at least `times` times. */
void process_await_out(process *self, const char *text, int times);
void process_await_err(process *self, const char *text, int times);

/* Closes its stdin, reads to the end of its output, and reaps it. Returns its status. */
int process_finish(process *self);

/* process_start(), then process_finish(). */
process process_run(const char *const *argv);
process process_run_prepared(const char *const *argv, void (*prepare)(void));

/* process_run(), and fails the test unless the status is 0. */
void process_must_succeed(const char *const *argv);

/* For `prepare`: becomes the user "nobody", if the tests run as root. */
void process_drop_root(void);

/* Skips the test if a user other than root could not run the build's programs. */
void process_require_unprivileged(void);

/* Has the launchers that this test starts obey the traps of tests/job/trap_loader.c. */
void process_trap_loaders(void);

/* Waits for every orphan that this test has inherited to end, as after it has killed the launcher. */
void process_reap_orphans(void);

/* Lists the processes below `root`, and returns how many there are. */
size_t process_list_descendants(pid_t root, pid_t *pids, size_t capacity);

/* The number after `label` in a file under /proc/PID, such as "status" and "VmRSS:". */
long process_read_figure(pid_t pid, const char *file, const char *label);

/* Waits until a process is in that state of /proc/PID/stat, such as 'T'; with '\0', until it has been reaped. Nothing
 * announces that to a process that is not its parent, so this looks again and again. */
void process_await_state(pid_t pid, char state);

/* The number after the first "pid " in a text. */
pid_t process_pid_in(const char *text);

int text_count(const char *text, const char *part);

#define assert_status(finished, expected)                                                                              \
    ck_assert_msg((finished).status == (expected), "status %d, not %d\nstdout:\n%.3000s\nstderr:\n%.6000s",            \
                  (finished).status, expected, (finished).out, (finished).err)
