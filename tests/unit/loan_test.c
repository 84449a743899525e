/* Lending a bundle's memory, and borrowing it. */
#include "base/scoped.h"
#include "job/api.h"
#include "support/harness.h"

static rankrun_bundle *make_pair(rankrun_policy policy)
{
    static const int64_t shape[] = {1};
    const rankrun_spec specs[] = {{.name = "a", .dtype = RANKRUN_U8, .ndim = 1, .shape = shape, .data = "a"},
                                  {.name = "b", .dtype = RANKRUN_U8, .ndim = 1, .shape = shape, .data = "b"}};
    rankrun_bundle *bundle = NULL;
    assert_ok(rankrun_bundle_create(specs, 2, policy, RANKRUN_CPU, &bundle));
    return bundle;
}

static char *data_of(const rankrun_bundle *bundle, const char *name)
{
    return rankrun_bundle_find(bundle, name)->data;
}

/* Returns the borrower's address for `address`. */
static char *borrow_at(const char *address, rankrun_policy policy, rankrun_bundle **borrowed)
{
    loan lent;
    const char *start = rankrun_lend(address, &lent);
    ck_assert_ptr_nonnull(start);
    lent.policy = policy;
    assert_ok(rankrun_borrow(&lent, borrowed));
    return data_of(*borrowed, LOAN_TENSOR) + (address - start);
}

TEST(shared_memory_stays_shared_when_it_is_lent_on_and_outlives_its_lender)
{
    rankrun_bundle *own = make_pair(RANKRUN_SHARED), *first, *second;
    char *in_first = borrow_at(data_of(own, "b"), RANKRUN_SHARED, &first);
    *data_of(own, "b") = 'c';
    rankrun_bundle_release(own);
    char *in_second = borrow_at(in_first, RANKRUN_SHARED, &second);
    ++*in_first;
    ck_assert_int_eq(*in_second, 'd');
    rankrun_bundle_release(first);
    rankrun_bundle_release(second);
}

TEST(what_is_borrowed_as_cow_is_private_and_cannot_be_lent_on)
{
    static const rankrun_policy policies[] = {RANKRUN_SHARED, RANKRUN_READONLY};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        rankrun_bundle *own = make_pair(policies[i]), *borrowed;
        char *copy = borrow_at(data_of(own, "b"), RANKRUN_COW, &borrowed);
        ck_assert_int_eq(++*copy, 'c');
        ck_assert_int_eq(*data_of(own, "b"), 'b');
        ck_assert_ptr_null(rankrun_lend(copy, &(loan){0}));
        rankrun_bundle_release(borrowed);
        rankrun_bundle_release(own);
    }
}

TEST(readonly_memory_cannot_be_borrowed_as_shared_or_beyond_its_end)
{
    rankrun_bundle *own = make_pair(RANKRUN_READONLY), *borrowed;
    loan lent;
    ck_assert_ptr_eq(rankrun_lend(data_of(own, "b"), &lent), data_of(own, "a"));
    loan shared = lent, longer = lent;
    shared.policy = RANKRUN_SHARED;
    longer.size_bytes++;
    assert_fails(rankrun_borrow(&shared, &borrowed), RANKRUN_E_INVALID, "damaged");
    assert_fails(rankrun_borrow(&longer, &borrowed), RANKRUN_E_INVALID, "damaged");
    const char *freed = data_of(own, "a");
    rankrun_bundle_release(own);
    ck_assert_ptr_null(rankrun_lend(freed, &lent));
}
