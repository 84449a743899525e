/* Several copies of the library in one process act as one. The ranks check their own results. */
#include "support/models.h"
#include "support/process.h"

static const char program[] = BIN_DIR "/two_copies";
static const char *const copies[] = {BUILD_DIR "/lib/librankrun.so", BUILD_DIR "/lib/libstatic_copy.so"};

TEST_EACH(two_copies_share_the_job_whichever_loads_or_joins_first, 4)
{
    WRITE_MODEL("model.safetensors", {"w", .shape = {4}});
    process_must_succeed(JOB("-n", "2", "--model", "model.safetensors", program, copies[_i % 2], copies[1 - _i % 2],
                             _i / 2 ? "second" : NULL));
}
