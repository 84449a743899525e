/* rankrun_finalize() in one thread makes errors of the others' calls. ThreadSanitizer runs these too. */
#include "support/process.h"

#define FINALIZE BIN_DIR "/rank_finalize"

/* Only a program with no launcher can join again, and so run the race many times. */
static void race_with_no_launcher(const char *scenario, long rounds)
{
    process_must_succeed(ARGS(FINALIZE, scenario, test_format("%ld", test_size(rounds, 50 * rounds))));
}

TEST_ONCE(a_collective_survives_finalizing_at_any_instruction)
{
    race_with_no_launcher("during_a_collective", 150);
}

TEST_ONCE(every_call_survives_finalizing)
{
    race_with_no_launcher("during_every_call", 30);
}

TEST_ONCE(joining_survives_finalizing)
{
    race_with_no_launcher("during_init", 500);
}

TEST(finalizing_ends_a_collective_that_waits_for_a_peer)
{
    process_must_succeed(JOB("-n", "2", FINALIZE, "while_a_collective_waits"));
}
