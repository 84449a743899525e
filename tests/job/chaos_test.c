/* Seeded chaos: one random signal to one random process of a job, at a random moment. */
#include <signal.h>
#include <sys/syscall.h>

#include "base/scoped.h"
#include "base/wait.h"
#include "support/models.h"
#include "support/process.h"

#ifndef SYS_pidfd_open /* Linux 5.3; the number is the same on every architecture */
#define SYS_pidfd_open 434
#endif
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif

enum {
    RANKS = 3,
    MOST_PROCESSES = 64,
    JOBS_PER_TEST = 25
};

#define STANDIN BUILD_DIR "/lib/libcuda_standin.so"

/* Each job takes the model, publishes a bundle, and goes on from the step that the last one left on disk. */
static process start_job(bool is_on_gpus)
{
    return process_start(JOB("-n", test_format("%d", RANKS), "--max-restarts", "1", "--grace", "0.02s", "--model",
                             "model.safetensors", "--policy", "0:shared", "--device", is_on_gpus ? "cuda" : "cpu",
                             "--keep-dir", "kept", "--keep-every", "3", "--stall-timeout", "10m", BIN_DIR "/rank_obey",
                             "1:straggle=setsid", is_on_gpus ? ":take" : ":train", ":publish=7", ":keep=8",
                             ":barrier=200", ":ready=done"),
                         NULL);
}

static int64_t time_undisturbed_job_ns(bool is_on_gpus)
{
    int64_t started_ns = clock_now_ns();
    process job = start_job(is_on_gpus);
    process_finish(&job);
    assert_status(job, 0);
    return clock_now_ns() - started_ns;
}

/* The job's processes come and go, so the victim is pinned by a descriptor, and then checked to be still the job's. */
static int pick_victim(pid_t guardian, uint64_t *seed)
{
    pid_t pids[MOST_PROCESSES] = {guardian};
    size_t count = 1 + process_list_descendants(guardian, pids + 1, MOST_PROCESSES - 1);
    pid_t victim = pids[test_random(seed) % count];
    scoped_fd pinned = (int)syscall(SYS_pidfd_open, victim, 0);
    if (pinned < 0 && (errno == ENOSYS || errno == EPERM))
        test_skip("this system has no pidfd_open()");
    count = 1 + process_list_descendants(guardian, pids + 1, MOST_PROCESSES - 1);
    for (size_t i = 0; i < count; i++) {
        if (pids[i] == victim)
            return fd_take(&pinned);
    }
    return -1;
}

static void send_random_signal(int victim, uint64_t *seed)
{
    static const int numbers[] = {SIGKILL, SIGKILL, SIGTERM, SIGINT,  SIGHUP,  SIGQUIT, SIGUSR1,  SIGUSR2,
                                  SIGSTOP, SIGTSTP, SIGCONT, SIGCHLD, SIGPIPE, SIGALRM, SIGWINCH, SIGABRT};
    int number = numbers[test_random(seed) % COUNT_OF(numbers)];
    syscall(SYS_pidfd_send_signal, victim, number, NULL, 0);
    if (number == SIGSTOP || number == SIGTSTP) {
        usleep((useconds_t)(test_random(seed) % 3000));
        syscall(SYS_pidfd_send_signal, victim, SIGCONT, NULL, 0);
    }
}

static bool every_rank_finished(const char *out)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        if (text_count(out, test_format("attempt %d port", attempt)) == RANKS)
            return true;
    }
    return false;
}

TEST_EACH(no_signal_leaves_a_hang_a_leftover_a_torn_step_or_a_false_success, test_size(2, 1000 / JOBS_PER_TEST))
{
    bool is_on_gpus = _i % 2;
    if (is_on_gpus && access(STANDIN, F_OK) < 0)
        test_skip("the stand-in for CUDA was not built");
    setenv("RANKRUN_CUDART", STANDIN, 1);
    setenv("STANDIN_DIR", ".", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    /* LeakSanitizer checks from a child process of its own, and waits for ever if that one gets the signal. */
    setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
    model_write_many("model.safetensors", 4, 1 << 18);
    uint64_t span_us = (uint64_t)time_undisturbed_job_ns(is_on_gpus) / 1000;

    for (uint64_t i = 0; i < JOBS_PER_TEST; i++) {
        uint64_t first_seed = (uint64_t)_i * JOBS_PER_TEST + i, seed = first_seed;
        process job = start_job(is_on_gpus);
        usleep((useconds_t)(test_random(&seed) % span_us));
        scoped_fd victim = pick_victim(job.pid, &seed);
        send_random_signal(victim, &seed);
        process_finish(&job);
        ck_assert_msg(job.status != 0 || every_rank_finished(job.out), "seed %lu:\n%s%s", first_seed, job.out, job.err);
        assert_lacks(job.out, "wrong number");
        process_reap_orphans(); /* a leftover would be waited for until the test times out */
    }
    time_undisturbed_job_ns(is_on_gpus);
}
