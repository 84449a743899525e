/* Runs programs from a test, and collects what they write. */
#include "support/process.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/wait.h"
#include "process/child.h"

enum {
    HANG_TIMEOUT_MS = 60000,
    NOBODY = 65534
};

const char *test_start_method(void)
{
    const char *method = getenv("TEST_START_METHOD");
    return method ? method : "spawn";
}

bool test_start_method_is(const char *method)
{
    return strcmp(test_start_method(), method) == 0;
}

int text_count(const char *text, const char *part)
{
    int count = 0;
    for (const char *found = text; (found = strstr(found, part)); found += strlen(part))
        count++;
    return count;
}

/* What started the tests may have ignored or blocked some. */
static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
}

process process_start(const char *const *argv, void (*prepare)(void))
{
    int executed[2] = {-1, -1}, in[2] = {-1, -1}, out[2] = {-1, -1}, err[2] = {-1, -1};
    ck_assert(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0 && pipe2(err, O_CLOEXEC) == 0);
    ck_assert(pipe2(executed, O_CLOEXEC) == 0);
    pid_t pid = fork();
    if (pid == 0) {
        dup2(in[0], STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        dup2(err[1], STDERR_FILENO);
        reset_signals();
        if (prepare)
            prepare();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(argv[0], (char *const *)argv);
        _exit(127);
    }
    ck_assert_int_gt(pid, 0);
    /* Until the exec, a signal would run the test framework's handlers. */
    close(executed[1]);
    ck_assert_int_eq(TEMP_FAILURE_RETRY(read(executed[0], &(char){0}, 1)), 0);
    close(executed[0]);
    close(in[0]);
    close(out[1]);
    close(err[1]);
    return (process){pid, -1, test_resize_text(NULL, 1), test_resize_text(NULL, 1), in[1], out[0], err[0], 0, 0};
}

static void read_stream(int *fd, char **text, size_t *size_bytes)
{
    char block[1 << 16];
    ssize_t got = read(*fd, block, sizeof block);
    if (got <= 0) {
        fd_close(fd);
        return;
    }
    *text = test_resize_text(*text, *size_bytes + (size_t)got + 1);
    memcpy(*text + *size_bytes, block, (size_t)got);
    *size_bytes += (size_t)got;
}

/* Returns false at the end of both streams. */
static bool read_more(process *self)
{
    if (self->out_fd < 0 && self->err_fd < 0)
        return false;
    struct pollfd streams[] = {{self->out_fd, POLLIN, 0}, {self->err_fd, POLLIN, 0}};
    if (TEMP_FAILURE_RETRY(poll(streams, 2, (int)test_size(HANG_TIMEOUT_MS, 10L * HANG_TIMEOUT_MS))) <= 0)
        ck_abort_msg("the process hangs\nstdout:\n%.3000s\nstderr:\n%.6000s", self->out, self->err);
    if (streams[0].revents)
        read_stream(&self->out_fd, &self->out, &self->out_bytes);
    if (streams[1].revents)
        read_stream(&self->err_fd, &self->err, &self->err_bytes);
    return true;
}

static void await_text(process *self, char *const *stream, const char *text, int times)
{
    while (text_count(*stream, text) < times) {
        if (!read_more(self))
            ck_abort_msg("it ended without \"%s\"\nstdout:\n%.3000s\nstderr:\n%.6000s", text, self->out, self->err);
    }
}

void process_await_out(process *self, const char *text, int times)
{
    await_text(self, &self->out, text, times);
}

void process_await_err(process *self, const char *text, int times)
{
    await_text(self, &self->err, text, times);
}

int process_finish(process *self)
{
    fd_close(&self->input_fd);
    while (read_more(self))
        continue;
    int wait_status = 0;
    ck_assert_int_eq(TEMP_FAILURE_RETRY(waitpid(self->pid, &wait_status, 0)), self->pid);
    return self->status = child_exit_status(wait_status);
}

process process_run_prepared(const char *const *argv, void (*prepare)(void))
{
    process running = process_start(argv, prepare);
    process_finish(&running);
    return running;
}

process process_run(const char *const *argv)
{
    return process_run_prepared(argv, NULL);
}

void process_must_succeed(const char *const *argv)
{
    process finished = process_run(argv);
    assert_status(finished, 0);
}

void process_drop_root(void)
{
    if (geteuid() != 0)
        return;
    prctl(PR_SET_KEEPCAPS, 1);
    if (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0)
        _exit(126);
    /* It keeps the right to read any file, so that the build may lie in a folder of root's. */
    uint32_t right = CAP_TO_MASK(CAP_DAC_READ_SEARCH);
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {{right, right, right}};
    syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, rights);
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0);
}

void process_require_unprivileged(void)
{
    if (process_run_prepared(ARGS(RANKRUN, "--version"), process_drop_root).status != 0)
        test_skip("the build is in a folder that only root can enter");
}

void process_trap_loaders(void)
{
    const char *options = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", test_format("%s:verify_asan_link_order=0", options ? options : ""), 1);
    setenv("LD_PRELOAD", BUILD_DIR "/lib/libtrap_loader.so", 1);
    ck_assert_int_eq(mkfifo("release-loader", 0600), 0);
}

void process_reap_orphans(void)
{
    while (TEMP_FAILURE_RETRY(waitpid(-1, NULL, 0)) > 0)
        continue;
}

size_t process_list_descendants(pid_t root, pid_t *pids, size_t capacity)
{
    size_t count = 0;
    for (size_t next = 0; next <= count; next++) {
        pid_t parent = next == 0 ? root : pids[next - 1];
        char path[64], list[1 << 15];
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent, parent);
        if (io_read_text(path, list, sizeof list) <= 0)
            continue;
        for (char *word = list; *word && count < capacity; word += strspn(word, " \n"))
            pids[count++] = (pid_t)strtol(word, &word, 10);
    }
    return count;
}

long process_read_figure(pid_t pid, const char *file, const char *label)
{
    const char *text = test_read_file(test_format("/proc/%d/%s", pid, file));
    assert_contains(text, label);
    return strtol(strstr(text, label) + strlen(label), NULL, 10);
}

void process_await_state(pid_t pid, char state)
{
    const char *path = test_format("/proc/%d/stat", pid);
    for (int64_t deadline_ns = deadline_after_ms(HANG_TIMEOUT_MS); clock_now_ns() < deadline_ns; usleep(1000)) {
        char line[1024];
        const char *name_end = io_read_text(path, line, sizeof line) > 0 ? strrchr(line, ')') : NULL;
        if (name_end ? name_end[2] == state : state == '\0')
            return;
    }
    ck_abort_msg("process %d never reached state '%c'", pid, state);
}

pid_t process_pid_in(const char *text)
{
    assert_contains(text, "pid ");
    return (pid_t)strtol(strstr(text, "pid ") + strlen("pid "), NULL, 10);
}
