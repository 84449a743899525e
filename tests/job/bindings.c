/* Ranks that make the calls which the library has only for language bindings. */
#include <signal.h>

#include "job/api.h"
#include "programs/scenario.h"

static bool stop_at_once(void *context)
{
    (void)context;
    return true;
}

static void take_number(const char *name, int64_t expected)
{
    rankrun_bundle *bundle = NULL;
    OK(rankrun_lookup(job, name, rank, 0, &bundle));
    REQUIRE(*numbers_of(bundle, "x") == expected);
    rankrun_bundle_release(bundle);
}

/* The supervisor is stopped, so it answers each request only after the call has given up. */
static void late_answers(void)
{
    rankrun_bundle *one = make_numbers(1, 1, RANKRUN_COW), *two = make_numbers(2, 1, RANKRUN_COW), *none = NULL;
    OK(rankrun_publish(job, "one", one, NULL, 0));
    api_set_interrupt(stop_at_once, NULL);
    REQUIRE(kill(getppid(), SIGSTOP) == 0);
    FAILS(rankrun_lookup(job, "one", rank, FOREVER, &none), RANKRUN_E_INTERRUPTED, "interrupted");
    FAILS(rankrun_publish(job, "one", one, NULL, 0), RANKRUN_E_INTERRUPTED, "interrupted");
    REQUIRE(kill(getppid(), SIGCONT) == 0);
    api_set_interrupt(NULL, NULL);

    OK(rankrun_publish(job, "two", two, NULL, 0));
    take_number("two", 2);
    take_number("one", 1);
    api_set_interrupt(stop_at_once, NULL);
    FAILS(rankrun_lookup(job, "three", rank, FOREVER, &none), RANKRUN_E_INTERRUPTED, "interrupted");
    rankrun_bundle_release(one);
    rankrun_bundle_release(two);
}

static int mismatch_in(uint32_t round, uint32_t value, int timeout_ms)
{
    int other_rank = 0;
    OK(rankrun_compare(job, round, value, timeout_ms, &other_rank));
    return other_rank;
}

/* For three ranks. */
static void compare(void)
{
    REQUIRE(mismatch_in(1, 7, FOREVER) == -1);
    REQUIRE(mismatch_in(2, rank == 2 ? 8 : 7, FOREVER) == (rank == 2 ? 0 : 2));
    OK(rankrun_barrier(job));

    /* A rank that is late is not waited for, and finds the difference itself. */
    REQUIRE(rank == 2 || mismatch_in(3, 7, 1) == -1);
    OK(rankrun_barrier(job));
    REQUIRE(rank != 2 || mismatch_in(3, 8, FOREVER) == 0);
    OK(rankrun_barrier(job));
    REQUIRE(rank == 2 || mismatch_in(4, 7, FOREVER) == -1); /* nor is one that leaves */
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"late_answers", late_answers}, {"compare", compare}, {NULL, NULL}};
    return scenario_main(argc, argv, scenarios);
}
