/* Fails each allocation and each system call of a small job in turn. Every run must end in success with the right
 * results, or in an error that names the cause; and never in a crash, a hang or a leftover.
 *
 * A sample of the points is tried, or with TEST_LONG=1 all. FAULT_ONLY=TEXT tries all whose names contain the text. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/scoped.h"
#include "ledger.h"
#include "process/sweep.h"
#include "small_job.h"

enum {
    SAMPLE_ONE_IN = 8,
    HANG_TIMEOUT_MS = 20000
};

#define CALL_FACTS(function, errno_value, result) {#function, errno_value},
static const struct {
    const char *name;
    int errno_value;
} calls[] = {ALL_CALLS(CALL_FACTS)};

typedef struct {
    ledger *book;
    int tried;
    int reached; /* timing decides how often some calls are made */
    int errors;
    int flaws;
} tally;

static ledger *create_ledger(void)
{
    scoped_fd fd = open("ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ck_assert_int_eq(ftruncate(fd, sizeof(ledger)), 0);
    ledger *book = mmap(NULL, sizeof *book, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ck_assert_ptr_ne(book, MAP_FAILED);
    return book;
}

static void preload_shim(void)
{
    setenv("LD_PRELOAD", SHIM, 1);
    setenv(LEDGER_VARIABLE, "ledger", 1);
}

static sweep_verdict condemn(pid_t pid, void *context)
{
    (void)pid, (void)context;
    return SWEEP_KILL;
}

/* The test is a subreaper, so whatever outlives the launcher becomes its child. Returns whether there was any. */
static bool end_leftovers(void)
{
    bool has_any = false;
    for (; sweep_children(condemn, NULL) > 0; has_any = true)
        waitpid(-1, NULL, 0);
    return has_any;
}

/* The job writes less than a pipe holds, so it can end before anything is read. */
static bool ends_in_time(const process *job)
{
    struct pollfd hang_up = {job->err_fd, 0, 0};
    return TEMP_FAILURE_RETRY(poll(&hang_up, 1, HANG_TIMEOUT_MS)) > 0;
}

static bool names_cause(const char *messages, call_kind call)
{
    int errno_value = calls[call].errno_value;
    return strstr(messages, strerror(errno_value)) || (errno_value == ENOMEM && strstr(messages, "out of memory"));
}

/* Returns what was wrong with the run, or NULL. */
static const char *run_job(ledger *book, const fault_point *point, process *job)
{
    memset(book, 0, sizeof *book);
    book->point = *point;
    *job = small_job_start(preload_shim);
    if (!ends_in_time(job)) {
        end_leftovers();
        close(job->input_fd);
        close(job->out_fd);
        close(job->err_fd);
        return "it hung";
    }
    process_finish(job);
    bool has_leftovers = end_leftovers();
    const char *flaw = small_job_flaw(job);
    if (book->crash_signal != 0 || job->status > 128)
        return "a process crashed";
    if (has_leftovers)
        return "it left a process";
    if (!flaw && job->status != 0 && !names_cause(job->err, point->call))
        return "no message names the cause";
    return flaw;
}

/* By the point's name alone, so that the sample is the same in every run. */
static bool is_chosen(const char *name)
{
    const char *only = getenv("FAULT_ONLY");
    if (only)
        return strstr(name, only);
    uint64_t hash = 0;
    for (const char *next = name; *next; next++)
        hash = test_random(&(uint64_t){hash + (unsigned char)*next});
    return hash % (uint64_t)test_size(SAMPLE_ONE_IN, 1) == 0;
}

static void try_point(tally *self, const fault_point *point)
{
    const char *name = test_format("%s: %s %s%d of %s", test_start_method(), calls[point->call].name,
                                   point->is_lasting ? "from #" : "#", point->ordinal, point->process);
    if (!is_chosen(name))
        return;
    process job;
    const char *flaw = run_job(self->book, point, &job);
    self->tried++;
    self->reached += self->book->was_reached;
    self->errors += job.status != 0;
    self->flaws += flaw != NULL;
    if (flaw)
        dprintf(STDERR_FILENO, "FLAW %s: %s (status %d)\n%s", name, flaw, job.status, job.err);
}

/* A run in which nothing fails gives the points. */
static void sweep_calls(call_kind first, call_kind last, bool is_lasting)
{
    small_job_write();
    tally sum = {.book = create_ledger()};
    process clean;
    const char *flaw = run_job(sum.book, &(fault_point){.ordinal = 0}, &clean);
    assert_status(clean, 0);
    ck_assert_msg(!flaw, "with no fault, %s", flaw);
    static ledger census;
    memcpy(&census, sum.book, sizeof census);
    ck_assert_int_ge(census.process_count, 5); /* the guardian, the supervisor, the loader and the ranks */

    for (int i = 0; i < census.process_count; i++) {
        fault_point point = {.is_lasting = is_lasting};
        memcpy(point.process, census.processes[i].name, sizeof point.process);
        for (point.call = first; point.call <= last; point.call++) {
            for (point.ordinal = 1; point.ordinal <= census.processes[i].calls[point.call]; point.ordinal++)
                try_point(&sum, &point);
        }
    }
    dprintf(STDOUT_FILENO, "%s: %d points tried, %d reached, %d ended in an error\n", tcase_name(), sum.tried,
            sum.reached, sum.errors);
    ck_assert_msg(sum.flaws == 0, "%d runs went wrong; they are listed above", sum.flaws);
    ck_assert_msg(sum.errors > 0 || getenv("FAULT_ONLY"), "no fault had any effect");
}

TEST(a_failed_allocation_ends_in_success_or_a_clear_error)
{
    sweep_calls(CALL_allocation, CALL_allocation, false);
}

TEST(memory_that_stays_exhausted_ends_in_success_or_a_clear_error)
{
    sweep_calls(CALL_allocation, CALL_allocation, true);
}

TEST(a_failed_system_call_ends_in_success_or_a_clear_error)
{
    sweep_calls(CALL_allocation + 1, CALL_COUNT - 1, false);
}
