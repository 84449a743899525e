/* Input past each limit is refused by name, by a launcher that has little memory and CPU time to do it in. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/scoped.h"
#include "base/size.h"
#include "support/process.h"

enum {
    FULL_HEADER_BYTES = 99999000
};

#define ENTRY "{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}"

/* A sanitizer reserves terabytes of addresses, and takes several times as long. */
static void cap_memory_and_time(void)
{
    if (TEST_IS_SANITIZED)
        return;
    if (setrlimit(RLIMIT_AS, &(struct rlimit){384 * MIB, 384 * MIB}) < 0 ||
        setrlimit(RLIMIT_CPU, &(struct rlimit){20, 20}) < 0)
        abort();
}

static void assert_refused(const char *flag, const char *value, const char *cause)
{
    process job = process_run_prepared(ARGS(RANKRUN, flag, value, "echo", "ran"), cap_memory_and_time);
    assert_status(job, 2);
    ck_assert_str_eq(job.out, "");
    assert_contains(job.err, cause);
}

/* Writes `start`, and `repeated` that many times with its "%zu", if it has one, counting up. A header is then filled
 * with zeros to just under the limit, so a parser that does not stop early finds those. */
static void write_model(bool is_header, const char *start, const char *repeated, size_t count)
{
    FILE *out = fopen("model", "we");
    ck_assert_ptr_nonnull(out);
    fwrite(&(uint64_t){FULL_HEADER_BYTES}, sizeof(uint64_t), is_header, out);
    fputs(start, out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, repeated, i);
    ck_assert_int_eq(fclose(out), 0);
    ck_assert_int_eq(truncate("model", FULL_HEADER_BYTES + sizeof(uint64_t)), 0);
}

static const struct {
    bool is_header; /* else a shard index */
    const char *start;
    const char *repeated;
    size_t count;
    const char *cause;
} models[] = {
    {true, "{", "\"%zu\":" ENTRY ",", 1000001, "more tensors than the limit of 1000000"},
    {true, "{\"a\":{\"dtype\":\"U8\",\"shape\":[1", ",1,1,1,1,1,1,1,1", 6000000, "longer than the limit of 1.0 MiB"},
    {true, "{\"a\":", "[[[[[[[[[[[[[[[[", 6000000, "longer than the limit of 1.0 MiB"},
    {true, "{\"a\":{\"dtype\":\"", "U8U8U8U8U8U8U8U8", 6000000, "a string that ends"},
    {true, "{\"a\":", "1111111111111111", 6000000, "too big"},
    {true, "{\"__metadata__\":{", "\"%zu\":\"\",", 2000000, "__metadata__ has more entries than the limit of 1000000"},
    {false, "{\"weight_map\":{", "\"%zu\":\"a\",", 2000000,
     "\"weight_map\" has more entries than the limit of 1000000"},
};

TEST_EACH(a_header_or_index_of_nearly_100_mb_is_refused_at_its_first_excess, COUNT_OF(models))
{
    write_model(models[_i].is_header, models[_i].start, models[_i].repeated, models[_i].count);
    assert_refused("--model", "model", models[_i].cause);
    ck_assert_int_eq(unlink("model"), 0);
}

TEST(too_many_ranks_dimensions_or_bytes_are_refused)
{
    assert_refused("-n", "4097", "the limit of 4096");
    write_model(
        true, "{\"a\":{\"dtype\":\"U8\",\"shape\":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}",
        "", 0);
    assert_refused("--model", "model", "33 dimensions, and the limit is 32");
    test_write_bytes("model", (uint64_t[]){100000001, '{'}, 16);
    ck_assert_int_eq(truncate("model", 4 * GIB), 0);
    assert_refused("--model", "model", "the limit is 100 MB");
    assert_refused("-c", "model", "the limit of 1 MiB");
}

TEST(a_file_with_no_end_is_refused)
{
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    assert_refused("--model", "pipe", "it is a pipe");
    assert_refused("--model", "/dev/zero", "it is a device");
    assert_refused("-c", "/dev/zero", "the limit of 1 MiB");

    process writer = process_start(ARGS("sh", "-c", "exec yes '; a comment' >pipe"), NULL);
    assert_refused("-c", "pipe", "the limit of 1 MiB");
    process_finish(&writer);
}
