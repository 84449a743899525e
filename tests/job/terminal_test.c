/* Whole jobs on a terminal. The test plays the shell, with job control, and the person at the keyboard. */
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "support/output_rig.h"
#include "support/process.h"

#define CTRL_C "\003"
#define CTRL_Z "\032"

static const char talk[] = BIN_DIR "/rank_talk";

static int master_fd = -1, slave_fd = -1;

static void enter_foreground(void)
{
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    tcsetpgrp(slave_fd, getpid());
    signal(SIGTTOU, SIG_DFL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(slave_fd, fd);
    close(master_fd);
    close(slave_fd);
}

/* The job's `out` is all that the terminal is sent. */
static process start_on_terminal(const char *const *argv)
{
    if (openpty(&master_fd, &slave_fd, NULL, NULL, &(struct winsize){.ws_col = 100, .ws_row = 30}) < 0)
        test_skip("this machine has no pseudo-terminals");
    signal(SIGHUP, SIG_IGN);
    signal(SIGTTOU, SIG_IGN);
    setpgid(0, getpgid(getppid())); /* the leader of a group cannot start a session */
    ck_assert(setsid() > 0 && ioctl(slave_fd, TIOCSCTTY, 0) == 0);
    process job = process_start(argv, enter_foreground);
    fd_close(&slave_fd);
    fd_close(&job.out_fd);
    job.out_fd = dup(master_fd);
    return job;
}

static void type(const char *keys)
{
    ck_assert(io_write_all(master_fd, keys, strlen(keys)));
}

static bool terminal_echoes(void)
{
    struct termios modes;
    ck_assert_int_eq(tcgetattr(master_fd, &modes), 0);
    return (modes.c_lflag & (ECHO | ICANON)) == (ECHO | ICANON);
}

static void finish(process *job, int status)
{
    process_finish(job);
    assert_status(*job, status);
    ck_assert_msg(terminal_echoes(), "the terminal was not left as it was found");
    fd_close(&master_fd);
}

TEST(ranks_see_a_terminal_and_colours_pass)
{
    process job = start_on_terminal(JOB("-n", "2", talk, "describe", "err=\033[32mgreen\033[0m\n"));
    finish(&job, 0);
    ck_assert_int_eq(text_count(job.out, "terminals: 1 1, size: 100x30\r\n"), 2);
    ck_assert_int_eq(text_count(job.out, "\033[32mgreen\033[0m\r\n"), 2);
}

TEST(ranks_are_told_of_a_new_size)
{
    process job = start_on_terminal(JOB("-n", "2", talk, "resize=waiting\n", "describe"));
    process_await_out(&job, "waiting", 2);
    ck_assert_int_eq(ioctl(master_fd, TIOCSWINSZ, &(struct winsize){.ws_col = 132, .ws_row = 43}), 0);
    finish(&job, 0);
    ck_assert_int_eq(text_count(job.out, "size: 132x43"), 2);
}

TEST(a_progress_bar_shows_before_its_line_ends_and_stays_below_other_lines)
{
    process job = start_on_terminal(
        JOB("-n", "2", talk, "0:noecho", "barrier", "1:err=\rstep 1 of 2", "0:read", "0:read", "barrier"));
    process_await_out(&job, "step 1 of 2", 1);
    type("this\n");
    process_await_out(&job, "step 1 of 2", 2);
    ck_assert_str_eq(screen_of(job.out), "rank 0 read this\nstep 1 of 2");
    type("that\n");
    finish(&job, 0);
}

TEST_EACH(the_chosen_rank_prompts_and_reads_the_keyboard, 2)
{
    process job = start_on_terminal(
        JOB("-n", "2", "--stdin", "1", "--output", _i ? "raw" : "lines", talk, "1:out=(debug) ", "1:read"));
    process_await_out(&job, "(debug) ", 1);
    type("next\n");
    finish(&job, 0);
    ck_assert_str_eq(screen_of(job.out), "(debug) next\nrank 1 read next\n");
}

TEST(ctrl_c_stops_the_job_and_puts_the_terminals_modes_back)
{
    process job = start_on_terminal(JOB("-n", "2", talk, "0:noecho", "usr1=waiting\n"));
    process_await_out(&job, "waiting", 2);
    ck_assert(!terminal_echoes());
    type(CTRL_C);
    finish(&job, 128 + SIGINT);
}

TEST(ctrl_c_ends_the_shell_loop_around_the_job)
{
    const char *script = "for _ in 1; do \"$@\"; echo the loop went on; done";
    process shell = start_on_terminal(
        ARGS("bash", "-c", script, "bash", RANKRUN, "--start-method", test_start_method(), talk, "usr1=waiting\n"));
    process_await_out(&shell, "waiting", 1);
    type(CTRL_C);
    finish(&shell, 128 + SIGINT);
    assert_contains(shell.out, "stopped by SIGINT");
    assert_lacks(shell.out, "the loop went on");
}

TEST(a_sigint_from_another_process_gives_a_plain_exit_status)
{
    process job = start_on_terminal(JOB(talk, "usr1=waiting\n"));
    process_await_out(&job, "waiting", 1);
    ck_assert_int_eq(kill(job.pid, SIGINT), 0);
    siginfo_t ending;
    ck_assert_int_eq(waitid(P_PID, (id_t)job.pid, &ending, WEXITED | WNOWAIT), 0);
    ck_assert_int_eq(ending.si_code, CLD_EXITED);
    finish(&job, 128 + SIGINT);
}

TEST(a_rank_that_fails_leaves_the_terminal_as_it_was_found)
{
    process job = start_on_terminal(JOB(talk, "noecho", "out=(debug) ", "exit=5"));
    finish(&job, 5);
    assert_contains(screen_of(job.out), "(debug) \nrankrun: ");
}

TEST(ctrl_z_stops_every_rank_and_fg_continues_them)
{
    process job = start_on_terminal(JOB("-n", "2", talk, "0:noecho", "pid", "0:read", "barrier", "out=done\n"));
    process_await_out(&job, "\n", 2);
    type(CTRL_Z);
    int wait_status = 0;
    ck_assert(waitpid(job.pid, &wait_status, WUNTRACED) == job.pid && WIFSTOPPED(wait_status));
    ck_assert(terminal_echoes());
    for (const char *line = job.out; (line = strstr(line, "pid ")); line++)
        process_await_state(process_pid_in(line), 'T');

    ck_assert_int_eq(kill(job.pid, SIGCONT), 0);
    type("back\n");
    finish(&job, 0);
    assert_contains(job.out, "rank 0 read back");
    ck_assert_int_eq(text_count(job.out, "done"), 2);
}

TEST(closing_the_terminal_ends_the_job)
{
    process job = start_on_terminal(JOB("-n", "2", talk, "flood=y\n"));
    process_await_out(&job, "y", 1);
    fd_close(&job.out_fd);
    fd_close(&master_fd);
    ck_assert_int_eq(kill(job.pid, SIGHUP), 0); /* as the shell would */
    process_finish(&job);
    assert_status(job, 128 + SIGHUP);
}
