/* Filling host memory, in steps and with huge pages. */
#include <sys/mman.h>

#include "base/scoped.h"
#include "memory/host.h"
#include "support/harness.h"

enum {
    PAGE_COUNT = 8
};

static void fill_with(host_draft *draft, uint64_t offset_bytes, const char *text)
{
    piece part = {.offset_bytes = offset_bytes, .size_bytes = strlen(text), .memory = text};
    assert_ok(host_draft_fill(draft, &(contents){.size_bytes = draft->size_bytes, .pieces = &part, .piece_count = 1}));
}

TEST(a_later_step_keeps_what_an_earlier_one_put_in_the_same_page)
{
    scoped(host_draft_close) host_draft draft;
    assert_ok(host_draft_open(2 * HUGE_PAGE_BYTES, true, &draft));
    fill_with(&draft, 0, "first ");
    fill_with(&draft, 13, "third");
    fill_with(&draft, 6, "second ");
    fill_with(&draft, HUGE_PAGE_BYTES - 2, "across");
    ck_assert_str_eq(draft.base, "first second third");
    ck_assert_str_eq(draft.base + HUGE_PAGE_BYTES - 2, "across");
}

static long huge_shared_kib(void)
{
    const char *field = strstr(test_read_file("/proc/self/smaps_rollup"), "ShmemPmdMapped:");
    return field ? strtol(strchr(field, ':') + 1, NULL, 10) : 0;
}

static bool kernel_gives_huge_pages(void)
{
    scoped(host_draft_close) host_draft draft;
    assert_ok(host_draft_open(HUGE_PAGE_BYTES, true, &draft));
    draft.base[0] = 1;
    return madvise(draft.base, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0;
}

/* The kernel may refuse any one page for the moment, so the test asks for several and counts on one. */
TEST(shareable_memory_is_made_of_huge_pages)
{
    if (!kernel_gives_huge_pages())
        test_skip("this kernel makes no huge pages for a memfd");
    scoped(host_draft_close) host_draft draft;
    assert_ok(host_draft_open(PAGE_COUNT * HUGE_PAGE_BYTES, true, &draft));
    ck_assert_int_eq(huge_shared_kib(), 0);
    for (uint64_t page = 0; page < PAGE_COUNT; page++)
        fill_with(&draft, page * HUGE_PAGE_BYTES + 5000, "x");
    ck_assert_int_gt(huge_shared_kib(), 0);
}
