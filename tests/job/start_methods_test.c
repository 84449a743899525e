/* What each start method carries over into its ranks, and what it keeps apart. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/probe.h"

#define SET_UP (BIN_DIR "/rank_set_up")
#define THREADED (BIN_DIR "/rank_threaded")

static const char *set_up_output(void)
{
    process job = process_run(JOB("-n", "3", SET_UP));
    assert_status(job, 0);
    return job.out;
}

TEST(only_fork_inherits_what_the_program_did_before_init)
{
    const char *whose = test_start_method_is("fork") ? "inherited" : "own";
    ck_assert_int_eq(text_count(set_up_output(), test_format("constructor %s, set-up %s\n", whose, whose)), 3);
}

TEST(output_that_was_buffered_before_the_fork_is_written_once)
{
    const char *out = set_up_output();
    bool is_fork = test_start_method_is("fork");
    ck_assert_int_eq(text_count(out, "setting up without RANK\n"), is_fork ? 1 : 0);
    ck_assert_int_eq(text_count(out, "setting up with RANK\n"), is_fork ? 0 : 3);
}

TEST(exit_handlers_run_in_each_rank_and_not_in_the_template)
{
    ck_assert_int_eq(text_count(set_up_output(), "goodbye\n"), 3);
}

TEST(each_rank_has_its_own_session_and_its_own_copy_of_an_earlier_bundle)
{
    const char *out = set_up_output();
    for (int rank = 0; rank < 3; rank++)
        assert_contains(out, test_format("%d count %d, session own\n", rank, rank + 1));
}

TEST(each_rank_has_the_signal_state_that_the_program_set_up)
{
    ck_assert_int_eq(text_count(set_up_output(), "URG blocked 1, TERM blocked 0, USR1 handled 1, CHLD ignored 1\n"), 3);
}

TEST(a_rank_holds_no_descriptor_of_another_rank)
{
    long alone = probe_figure(probe_output("-n 1", "footprint"), 0, "descriptors");
    ck_assert_int_eq(probe_figure(probe_output("-n 8", "footprint"), 7, "descriptors"), alone);
}

TEST(a_program_that_never_calls_init_fails_under_fork_alone)
{
    process job = process_run(JOB("-n", "2", SET_UP, "never", "0"));
    if (!test_start_method_is("fork")) {
        assert_status(job, 0);
        return;
    }
    ck_assert_int_ne(job.status, 0);
    assert_contains(job.err, "rankrun_init()");
    assert_contains(job.err, "spawn");
}

TEST(a_failure_before_init_is_the_jobs_status)
{
    process job = process_run(JOB("-n", "2", SET_UP, "never", "6"));
    assert_status(job, 6);
}

TEST(a_program_without_the_library_runs_under_spawn_and_is_reported_under_the_others)
{
    process job = process_run(JOB("-n", "2", "true"));
    if (test_start_method_is("spawn")) {
        assert_status(job, 0);
        return;
    }
    ck_assert_int_ne(job.status, 0);
    assert_contains(job.err, "spawn");
}

/* Copies the system's GNU OpenMP, as a wheel does. An old copy lacks the call that ends its threads. */
static const char *copy_libgomp(const char *path, bool is_old)
{
    void *library = dlopen("libgomp.so.1", RTLD_LAZY);
    if (!library)
        test_skip("GNU OpenMP is not installed");
    struct link_map *loaded;
    struct stat file;
    ck_assert(dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0 && stat(loaded->l_name, &file) == 0);
    char *bytes = test_read_file(loaded->l_name);
    char *name = memmem(bytes, (size_t)file.st_size, "omp_pause_resource_all", sizeof "omp_pause_resource_all");
    if (!name)
        test_skip("this GNU OpenMP is older than GCC 9");
    if (is_old)
        *name = 'x';
    test_write_bytes(path, bytes, (size_t)file.st_size);
    return path;
}

TEST_EACH(every_openmp_runtime_works_in_the_ranks_after_a_parallel_region_before_init, 2)
{
    bool is_old = _i;
    setenv("OMP_NUM_THREADS", "3", 1);
    test_write_file("job.ini", "[rank 1]\nenv.OMP_NUM_THREADS = 2\n");
    process job = process_run(JOB("-n", "2", "--config", "job.ini", THREADED, copy_libgomp("./libgomp-a.so", false),
                                  copy_libgomp("./libgomp-b.so", is_old)));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.out, "rank 0: 3 threads"), 2);
    ck_assert_int_eq(text_count(job.out, "rank 1: 2 threads"), 2);
    ck_assert_str_eq(job.err, "");
}

TEST(threads_that_forked_ranks_will_lack_are_warned_of_even_with_q)
{
    process job = process_run(JOB("-n", "2", "-q", THREADED));
    assert_status(job, 0);
    ck_assert_int_eq(text_count(job.err, "ran 2 threads when it forked"), test_start_method_is("fork"));
}
