/* What every test program shares. A program lists its tests with TEST(); main() is supplied.
 *
 * Each test runs in a process of its own, in an empty folder, with a /dev/shm of its own where the system allows.
 * It fails if it leaves a descriptor, a process or a /dev/shm entry behind. CK_RUN_CASE=NAME runs one test. */
#pragma once

#include <check.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TEST_IS_SANITIZED true
#else
#define TEST_IS_SANITIZED false
#endif

/* TEST(name) { ... } defines a test. TEST_EACH(name, count) runs it for each `_i` from 0 to count - 1. */
#define TEST(name) TEST_EACH(name, 1)
#define TEST_EACH(name, count) TEST_DEFINE(name, count, false)

/* Job tests run under each start method. These forms are for one whose subject does not depend on the method: it runs
 * under spawn only, unless CK_RUN_CASE names it. When in doubt, use the forms above. */
#define TEST_ONCE(name) TEST_EACH_ONCE(name, 1)
#define TEST_EACH_ONCE(name, count) TEST_DEFINE(name, count, true)

#define TEST_DEFINE(name, count, is_once)                                                                              \
    static void name##_fn(int _i);                                                                                     \
    __attribute__((constructor)) static void name##_register(void)                                                     \
    {                                                                                                                  \
        static const TTest test = {#name, name##_fn, __FILE__, __LINE__};                                              \
        harness_add(&test, (int)(count), is_once);                                                                     \
    }                                                                                                                  \
    static void name##_fn(int _i __attribute__((unused)))

void harness_add(const TTest *test, int count, bool is_once);

/* Ends this test, and says in the results that it was skipped and why. */
_Noreturn void test_skip(const char *reason);

#define assert_ok(call) ck_assert_msg((call) == RANKRUN_OK, "%s: %s", #call, rankrun_last_error())
#define assert_contains(text, part) check_contains(__FILE__, __LINE__, text, part, true)
#define assert_lacks(text, part) check_contains(__FILE__, __LINE__, text, part, false)

/* The call returns `status`, with a message that has `part` in it. */
#define assert_fails(call, status, part)                                                                               \
    do {                                                                                                               \
        ck_assert_int_eq(call, status);                                                                                \
        assert_contains(rankrun_last_error(), part);                                                                   \
    } while (0)

void check_contains(const char *file, int line, const char *text, const char *part, bool expected);

/* Text that is freed when the test ends. */
char *test_format(const char *format, ...) PRINTF_LIKE(1, 2);
char *test_read_file(const char *path);

/* Grows such a text, or with NULL makes one. Its last byte is a NUL. */
char *test_resize_text(char *text, size_t size_bytes);

/* Creates the file, and the folders above it. */
void test_write_file(const char *path, const char *text);
void test_write_bytes(const char *path, const void *data, size_t size_bytes);

/* `short_form`, unless TEST_LONG is set: then the soak tests run at their full size. */
long test_size(long short_form, long long_form);

/* The next number of a seeded sequence. */
uint64_t test_random(uint64_t *state);
