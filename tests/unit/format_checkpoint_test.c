/* One safetensors file is read as the format defines it, and anything else is refused by name. */
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "format/checkpoint.h"
#include "support/harness.h"
#include "support/models.h"

#define PATH "model.safetensors"
#define U8(name, size, start, end)                                                                                     \
    "\"" name "\":{\"dtype\":\"U8\",\"shape\":[" #size "],\"data_offsets\":[" #start "," #end "]}"

static checkpoint model;

static rankrun_status open_model(void)
{
    return checkpoint_open(PATH, NULL, 0, &model);
}

static void assert_stored(const model_tensor *expected)
{
    long index = tensor_find(model.tensors, model.tensor_count, expected->name);
    ck_assert_int_ge(index, 0);
    ck_assert_uint_eq(model.tensors[index].nbytes, model_tensor_bytes(expected));
    char data[256];
    scoped_fd fd = -1;
    assert_ok(checkpoint_open_file(&model, model.places[index].file, &fd));
    ck_assert(io_read_at(fd, data, model.tensors[index].nbytes, model.places[index].offset_bytes));
    ck_assert(model_tensor_matches(expected, data));
}

TEST(tensors_come_sorted_with_the_places_of_their_bytes)
{
    const model_tensor tensors[] = {
        {"odd", RANKRUN_U8, .shape = {3}, .value = 7, .step = 1},
        {"misaligned", .shape = {2, 3}, .value = 1, .step = 0.5},
        {"empty", .shape = {4, 0}, .ndim = 2},
        {"scalar", .value = 9},
        {"重み \"a\"\n\\", .shape = {2}, .value = 3},
        {"", .value = 4},
    };
    model_write(PATH, tensors, COUNT_OF(tensors));
    assert_ok(open_model());
    ck_assert_uint_eq(model.tensor_count, COUNT_OF(tensors));
    ck_assert_uint_eq(model.data_bytes, 3 + 24 + 4 + 8 + 4);
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        assert_stored(&tensors[i]);
        ck_assert_uint_eq(model.tensors[i].owner, i);
    }
    ck_assert_str_eq(model.tensors[2].name, "misaligned");
    ck_assert(model.tensors[2].ndim == 2 && model.tensors[2].shape[0] == 2 && model.tensors[2].shape[1] == 3);
    checkpoint_close(&model);
}

TEST_EACH(every_dtype_is_read, RANKRUN_F4)
{
    const model_tensor tensor = {"x", (rankrun_dtype)(_i + 1), .shape = {4}, .value = 1, .step = 1};
    model_write(PATH, &tensor, 1);
    assert_ok(open_model());
    ck_assert_int_eq(model.tensors[0].dtype, _i + 1);
    assert_stored(&tensor);
    checkpoint_close(&model);
}

static const struct {
    const char *header;
    uint64_t data_bytes;
    size_t count;
} sound[] = {
    {"{}", 0, 0},
    {" \n\t{ \"a\" : { \"shape\" : [ 2 ] , \"dtype\" : \"U8\" , \"data_offsets\" : [ 0 , 2 ] } }\r\n   ", 2, 1},
    {"{\"__metadata__\":null," U8("a", 1, 0, 1) "}", 1, 1},
    {"{\"__metadata__\":null}", 0, 0},
    {"{" U8("a", 1, 0, 1) ",\"__metadata__\":{\"note\":\"a\\u0000b\"}}", 1, 1},
    {"{" U8("b", 2, 1, 3) "," U8("empty", 0, 1, 1) "," U8("a", 1, 0, 1) "}", 3, 3},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"later\":{\"x\":[1.5]}}}", 1, 1},
    {"{\"a\":{\"dtype\":\"\\u0055\\u0038\",\"shape\":[],\"data\\u005foffsets\":[0,1]}}", 1, 1},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"quantised_with_scale\":\"}}} \\\" or more\","
     "\"quantised_with_zero\":0}}",
     1, 1},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"a key with a \\u0000\":0}}", 1, 1},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"a key with a \\u0000\":0,\"a key with a "
     "\\u0001\":0,"
     "\"a key with a \\\\u0000\":0,\"a key with a \\\\uffff\":0}}",
     1, 1},
    {"{" U8("huge", 5000000000, 0, 5000000000) "}", 5000000000, 1},
};

TEST_EACH(every_legal_header_is_accepted, COUNT_OF(sound))
{
    model_write_raw(PATH, sound[_i].header, sound[_i].data_bytes);
    assert_ok(open_model());
    ck_assert_uint_eq(model.tensor_count, sound[_i].count);
    ck_assert_uint_eq(model.data_bytes, sound[_i].data_bytes);
    checkpoint_close(&model);
}

TEST(a_header_length_that_looks_like_another_format_is_still_a_length)
{
    const int lengths[] = {'{', '<', 0x0280, 0x0480, 0x8b1f, '{' << 8 | ' '};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        model_write_raw(PATH, test_format("%*s", i % 2 ? lengths[i] : -lengths[i], "{}"), 0);
        assert_ok(open_model());
        checkpoint_close(&model);
    }
}

static const struct {
    const char *header;
    uint64_t data_bytes;
    const char *message;
} unsound[] = {
    {"", 16, "starts with zeros"},
    {"[]", 0, "bad JSON at byte 0: expected '{'"},
    {"{} x", 0, "nothing after the last '}'"},
    {"{" U8("a", 1, 0, 1), 1, "expected ',' or '}'"},
    {"{" U8("a", 1, 0, 1) ",}", 1, "expected a string"},
    {"{\"a\" 1}", 0, "expected ':'"},
    {"{\"a", 0, "bad JSON"},
    {"{" U8("\xff", 1, 0, 1) "}", 1, "bad JSON"},
    {"{" U8("a\\u0000b", 1, 0, 1) "}", 1, "has a NUL"},
    {"{" U8("a", 1, 0, 1) "," U8("a", 1, 0, 1) "}", 1, "tensor \"a\" appears twice"},
    {"{" U8("a", 1, 0, 1) "," U8("\\u0061", 1, 1, 2) "}", 2, "tensor \"a\" appears twice"},
    {"{\"a\":{\"dtype\":\"U8\",\"dtype\":\"U8\"}}", 0, "duplicate"},
    {"{\"a\":{\"quantised_with_scale\":1,\"quantised_with_scal\\u0065\":2}}", 0, "duplicate"},
    {"{\"a\":{\"note\":\"long, and not UTF-8: \xff\"}}", 0, "bad JSON at byte 14"},
    {"{\"a\":", 0, "expected a value"},
    {"{\"__metadata__\":{},\"__metadata__\":{}}", 0, "__metadata__ appears twice"},
    {"{\"__metadata__\":{\"k\":\"1\",\"k\":\"2\"}}", 0, "\"k\" appears twice in __metadata__"},
    {"{\"__metadata__\":{\"k\":1}}", 0, "\"k\" in __metadata__ is not a string"},
    {"{\"__metadata__\":[]}", 0, "not a map of strings"},
    {"{\"a\\u001b\":3}", 0, "tensor \"a\\x1b\": it needs a \"dtype\""},
    {"{\"a\":{\"dtype\":\"F33\"}}", 0, "dtype \"F33\" is unknown"},
    {"{\"a\":{\"dtype\":\"torch.float8_e4m3fn\"}}", 0, "dtype \"torch.floa...\" is unknown"},
    {"{\"a\":{\"dtype\":\"U8\"}}", 0, "needs a \"shape\""},
    {"{\"a\":{\"dtype\":\"U8\",\"shape\":[]}}", 1, "needs \"data_offsets\""},
    {"{\"a\":{\"dtype\":\"F4\",\"shape\":[3]}}", 2, "do not fill whole bytes"},
    {"{" U8("a", 1.0, 0, 1) "}", 1, "not a whole number"},
    {"{" U8("a", -1, 0, 1) "}", 1, "negative"},
    {"{" U8("a", 1, -1, 0) "}", 1, "needs \"data_offsets\""},
    {"{" U8("a", 1, 1, 0) "}", 1, "needs \"data_offsets\""},
    {"{" U8("a", 1, 0, 99999999999999999999) "}", 1, "too big"},
    {"{" U8("a", 2, 0, 3) "}", 3, "take 2 bytes, but its offsets span 3"},
    {"{" U8("a", 2, 1, 3) "}", 3, "hole of 1 bytes before tensor \"a\""},
    {"{" U8("a", 2, 0, 2) "," U8("b", 2, 1, 3) "}", 3, "tensors \"a\" and \"b\" overlap"},
    {"{" U8("a", 2, 0, 2) "}", 5, "last 3 bytes belong to no tensor"},
};

TEST_EACH(a_malformed_header_is_refused_with_its_cause, COUNT_OF(unsound))
{
    model_write_raw(PATH, unsound[_i].header, unsound[_i].data_bytes);
    assert_fails(open_model(), RANKRUN_E_INVALID, unsound[_i].message);
    assert_contains(rankrun_last_error(), "model \"" PATH "\": ");
    ck_assert(model.failed_tie == -1 && !model.catalog);
}

TEST(a_file_cut_off_anywhere_is_called_cut_off)
{
    WRITE_MODEL(PATH, {"a", .shape = {4}});
    struct stat whole;
    ck_assert_int_eq(stat(PATH, &whole), 0);
    for (off_t size = whole.st_size - 1; size >= 0; size--) {
        ck_assert_int_eq(truncate(PATH, size), 0);
        assert_fails(open_model(), RANKRUN_E_INVALID, size ? "cut off" : "empty");
    }
}

#define BYTES(text) text, sizeof(text) - 1

static const struct {
    const char *start;
    size_t size_bytes;
    const char *message;
} impostors[] = {
    {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "git lfs pull"},
    {BYTES("\n<!DOCTYPE html><html>"), "HTML page"},
    {BYTES("PK\x03\x04\0\0\x08\x08\0\0\0\0"), "zip archive"},
    {BYTES("PK\x03\x04\0\0\0\0\0\0\0\0"), "zip archive"},
    {BYTES("\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j"), "pickle"},
    {BYTES("GGUF\x03\0\0\0\0\0\0\0"), "GGUF"},
    {BYTES("{\"model_type\": \"gpt2\"}"), "no \"weight_map\""},
    {BYTES("Entry not found"), "not a safetensors file"},
};

TEST_EACH(a_file_of_another_kind_is_named_for_what_it_is, COUNT_OF(impostors))
{
    test_write_bytes(PATH, impostors[_i].start, impostors[_i].size_bytes);
    assert_fails(open_model(), RANKRUN_E_INVALID, impostors[_i].message);
}

TEST(a_path_that_is_no_regular_file_is_refused_without_waiting)
{
    assert_fails(open_model(), RANKRUN_E_INVALID, "no such file");
    assert_fails(checkpoint_open("", NULL, 0, &model), RANKRUN_E_INVALID, "empty");
    assert_fails(checkpoint_open(test_format("%05000d", 0), NULL, 0, &model), RANKRUN_E_INVALID, "longer than");
    assert_fails(checkpoint_open("/dev/zero", NULL, 0, &model), RANKRUN_E_INVALID, "it is a device");
    ck_assert_int_eq(symlink("nowhere", PATH), 0);
    assert_fails(open_model(), RANKRUN_E_INVALID, "link to a file that does not exist");
    ck_assert_int_eq(mkfifo("nowhere", 0600), 0);
    assert_fails(open_model(), RANKRUN_E_INVALID, "it is a pipe");
}

static void write_with_dimensions(size_t ndim)
{
    char *shape = test_format("%*s", (int)(2 * ndim - 1), "");
    for (size_t i = 0; shape[i]; i++)
        shape[i] = i % 2 ? ',' : '1';
    model_write_raw(PATH, test_format("{\"a\":{\"dtype\":\"U8\",\"shape\":[%s],\"data_offsets\":[0,1]}}", shape), 1);
}

TEST(each_limit_of_a_header_is_refused_by_name)
{
    write_with_dimensions(TENSOR_MAX_DIMS);
    assert_ok(open_model());
    checkpoint_close(&model);
    write_with_dimensions(TENSOR_MAX_DIMS + 1);
    assert_fails(open_model(), RANKRUN_E_LIMIT, "33 dimensions, and the limit is 32");
    write_with_dimensions(1000000);
    assert_fails(open_model(), RANKRUN_E_LIMIT, "tensor \"a\": its JSON is longer than the limit");
    model_write_raw(PATH, "{\"a\":{\"dtype\":\"F64\",\"shape\":[4294967296,4294967296]}}", 0);
    assert_fails(open_model(), RANKRUN_E_LIMIT, "too large");
    test_write_bytes(PATH, (uint64_t[]){100000001, '{'}, 16);
    assert_fails(open_model(), RANKRUN_E_LIMIT, "the limit is 100 MB");
}

/* Ties count as tensors, and are far quicker to parse. */
static void write_with_names(size_t count)
{
    char *header = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&header, &size_bytes);
    fputs("{" U8("a", 1, 0, 1) ",\"__metadata__\":{", out);
    for (size_t i = 1; i < count; i++)
        fprintf(out, "%s\"t%07zu\":\"a\"", i > 1 ? "," : "", i);
    fputs("}}", out);
    fclose(out);
    model_write_raw(PATH, header, 1);
    free(header);
}

static uint64_t resident_bytes(void)
{
    char text[128];
    ck_assert_int_gt(io_read_text("/proc/self/statm", text, sizeof text), 0);
    return strtoul(text + strcspn(text, " "), NULL, 10) * (uint64_t)getpagesize();
}

TEST(a_million_tensors_are_the_limit_and_their_memory_is_given_back)
{
    write_with_names(TENSOR_MAX_COUNT);
    assert_ok(open_model());
    ck_assert_uint_eq(model.tensor_count, TENSOR_MAX_COUNT);
    uint64_t open_bytes = resident_bytes();
    checkpoint_close(&model);
    ck_assert_uint_lt(resident_bytes() + TENSOR_MAX_COUNT * (sizeof(tensor_info) + sizeof(checkpoint_place)),
                      open_bytes);
    assert_fails(checkpoint_open(PATH, &(checkpoint_tie){"one more", "a"}, 1, &model), RANKRUN_E_LIMIT,
                 "more tensors than the limit of 1000000");
}

TEST(a_damaged_header_never_yields_a_tensor_outside_the_file)
{
    const char *original = "{\"__metadata__\":{\"c\":\"a\"}," U8("a", 10, 0, 10) "," U8("b\\u00e9", 2, 10, 12) "}";
    const char alphabet[] = "{}[]\",:\\0129-. a\xc3";
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        char *header = test_format("%s", original);
        header[test_random(&seed) % strlen(header)] = alphabet[test_random(&seed) % strlen(alphabet)];
        unlink(PATH);
        model_write_raw(PATH, header, 12);
        rankrun_status status = open_model();
        ck_assert_msg(status == RANKRUN_OK || status == RANKRUN_E_INVALID, "%s: %s", header, rankrun_last_error());
        for (size_t i = 0; i < model.tensor_count; i++)
            ck_assert(size_within(model.places[i].offset_bytes, model.tensors[i].nbytes, model.files[0].size_bytes));
        checkpoint_close(&model);
    }
}

TEST_EACH(a_file_that_changes_after_its_header_was_read_is_noticed, 4)
{
    WRITE_MODEL(PATH, {"a", .value = 1});
    WRITE_MODEL("newer", {"a", .value = 2});
    assert_ok(open_model());
    scoped_fd early = -1;
    assert_ok(checkpoint_open_file(&model, 0, &early));
    ck_assert(checkpoint_is_current(&model));

    if (_i == 0)
        ck_assert_int_eq(rename("newer", PATH), 0);
    else if (_i == 1)
        ck_assert_int_eq(unlink(PATH), 0);
    else if (_i == 2)
        ck_assert_int_eq(truncate(PATH, 9), 0);
    else
        ck_assert_int_eq(utimensat(AT_FDCWD, PATH, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);

    ck_assert(!checkpoint_is_current(&model));
    int late = -1;
    assert_fails(checkpoint_open_file(&model, 0, &late), RANKRUN_E_INVALID, _i == 1 ? "no such file" : "changed while");
    ck_assert_int_eq(checkpoint_verify_file(&model, 0, early), _i < 2 ? RANKRUN_OK : RANKRUN_E_INVALID);
    checkpoint_close(&model);
}

static int allocations_left;

/* A block ends where its memory does, so an overrun is a crash even in a library that no sanitizer watches. */
static void *fail_one_allocation(size_t size_bytes)
{
    errno = allocations_left == 0 ? ENOMEM : errno;
    if (allocations_left-- == 0)
        return NULL;
    size_t page_bytes = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (size_bytes > page_bytes || pages == MAP_FAILED || mprotect(pages, page_bytes, PROT_READ | PROT_WRITE) < 0)
        abort();
    return pages + page_bytes - size_round_up(size_bytes, 8);
}

static void unmap_block(void *block)
{
    munmap((char *)block - (uintptr_t)block % (size_t)getpagesize(), 2 * (size_t)getpagesize());
}

/* Jansson's buffer for a token grows at 16 bytes and at 32, so the lengths lie around those. */
TEST_EACH(running_out_of_memory_in_the_parser_is_reported_as_that, 24)
{
    const char *text = test_format("\"é%0*d\\n\"", 7 + _i, 0);
    model_write_raw(PATH,
                    test_format("{%s:{\"dtype\":\"F8_E4M3FNUZ\",%s:[%s],\"shape\":[2,3],\"data_offsets\":[0,6]}}", text,
                                text, text),
                    6);
    json_set_alloc_funcs(fail_one_allocation, unmap_block);
    int failures = 0;
    for (; allocations_left = failures, open_model() != RANKRUN_OK; failures++)
        assert_contains(rankrun_last_error(), "out of memory");
    ck_assert(failures > 0 && allocations_left >= 0);
    assert_stored(&(model_tensor){test_format("é%0*d\n", 7 + _i, 0), RANKRUN_F8_E4M3FNUZ, .shape = {2, 3}});
    checkpoint_close(&model);
}

TEST_EACH(running_out_of_memory_in_a_long_number_is_reported_as_that, 24)
{
    model_write_raw(
        PATH,
        test_format("{\"a\":{\"dtype\":\"U8\",\"scale\":0.%0*d,\"shape\":[],\"data_offsets\":[0,1]}}", 10 + _i, 1), 1);
    json_set_alloc_funcs(fail_one_allocation, unmap_block);
    for (int failures = 0; allocations_left = failures, open_model() != RANKRUN_OK; failures++)
        assert_contains(rankrun_last_error(), "out of memory");
    ck_assert_int_ge(allocations_left, 0);
    checkpoint_close(&model);
}

TEST(a_name_is_the_same_with_escapes_as_without)
{
    model_write_raw(PATH, "{" U8("\\u00e9\\u91cd\\ud83d\\ude00\\/, and a long tail", 1, 0, 1) "}", 1);
    assert_ok(open_model());
    ck_assert_str_eq(model.tensors[0].name, "é重😀/, and a long tail");
    checkpoint_close(&model);
    const char *const bad[] = {"\\ud800", "\\udc00\\ud800", "\\x", "\\u004", "\n", "\xed\xa0\x80", "\\\xc3"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        model_write_raw(PATH, test_format("{" U8("%s", 1, 0, 1) "}", bad[i]), 1);
        assert_fails(open_model(), RANKRUN_E_INVALID, "bad JSON");
    }
}
