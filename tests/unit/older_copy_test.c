/* Calls that the copy of the library which serves the process is too old to have. */
#include "job/api.h"
#include "support/harness.h"

/* It takes the place of the library's own table, and ends where that of the first release does. */
const api_table api_of_this_copy = {.self = &api_of_this_copy, .size_bytes = offsetof(api_table, publish)};

TEST(a_call_past_the_end_of_its_table_is_refused)
{
    rankrun_bundle *bundle = NULL;
    int other_rank;
    assert_fails(rankrun_publish(NULL, "x", NULL, NULL, 0), RANKRUN_E_UNSUPPORTED, "older librankrun");
    assert_fails(rankrun_lookup(NULL, "x", 0, 0, &bundle), RANKRUN_E_UNSUPPORTED, "older librankrun");
    assert_fails(rankrun_compare(NULL, 1, 0, 0, &other_rank), RANKRUN_E_UNSUPPORTED, "older librankrun");
    assert_fails(rankrun_heartbeat(NULL), RANKRUN_E_UNSUPPORTED, "older librankrun");
    assert_fails(rankrun_keep(NULL, 0, NULL, NULL), RANKRUN_E_UNSUPPORTED, "older librankrun");
    assert_fails(rankrun_restore(NULL, NULL, NULL, NULL), RANKRUN_E_UNSUPPORTED, "older librankrun");
    loan none = {0};
    ck_assert_ptr_null(rankrun_lend(&none, &none));
    assert_fails(rankrun_borrow(&none, &bundle), RANKRUN_E_UNSUPPORTED, "older librankrun");
}
