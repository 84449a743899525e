/* Sets things up before it joins the job, and then tells what became of them. With "never" it does not join. */
#include <rankrun.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t constructed_in;
static volatile sig_atomic_t was_signalled;

__attribute__((constructor)) static void construct(void)
{
    constructed_in = getpid();
}

static void on_signal(int number)
{
    was_signalled = number;
}

static void say_goodbye(void)
{
    printf("goodbye\n");
}

static const char *whose(pid_t pid)
{
    return pid == getpid() ? "own" : "inherited";
}

static void set_up_signals(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGURG);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGUSR1, on_signal);
    signal(SIGCHLD, SIG_IGN);
}

static void print_signals(int rank)
{
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    raise(SIGUSR1);
    printf("%d URG blocked %d, TERM blocked %d, USR1 handled %d, CHLD ignored %d\n", rank,
           sigismember(&blocked, SIGURG), sigismember(&blocked, SIGTERM), was_signalled == SIGUSR1,
           signal(SIGCHLD, SIG_DFL) == SIG_IGN);
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "never") == 0)
        return (int)strtol(argv[2], NULL, 10);
    pid_t set_up_in = getpid();
    printf("setting up %s RANK\n", getenv("RANK") ? "with" : "without"); /* it stays in the buffer */
    set_up_signals();
    atexit(say_goodbye);
    rankrun_bundle *early = NULL;
    rankrun_job *job = NULL;
    if (rankrun_bundle_create(&(rankrun_spec){.name = "count", .dtype = RANKRUN_I32}, 1, RANKRUN_COW, RANKRUN_CPU,
                              &early) != RANKRUN_OK ||
        rankrun_init(&job) != RANKRUN_OK) {
        fprintf(stderr, "%s\n", rankrun_last_error());
        return EXIT_FAILURE;
    }

    int rank = rankrun_rank(job), *count = rankrun_bundle_at(early, 0)->data;
    *count += rank + 1;
    if (rankrun_barrier(job) != RANKRUN_OK)
        return EXIT_FAILURE;
    printf("%d constructor %s, set-up %s\n", rank, whose(constructed_in), whose(set_up_in));
    printf("%d count %d, session %s\n", rank, *count, whose(getsid(0)));
    print_signals(rank);
    rankrun_bundle_release(early);
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
