/* Publishing and looking up from several threads at once. The ranks check their own results. */
#include "support/process.h"

static const char publish[] = BIN_DIR "/rank_publish";

TEST_ONCE(each_thread_gets_the_bundle_that_it_asked_for_and_only_one_gets_each)
{
    process_must_succeed(JOB("-n", "2", publish, "threads"));
}
