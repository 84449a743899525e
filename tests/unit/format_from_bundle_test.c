/* A bundle in memory, described as a checkpoint. */
#include "base/io.h"
#include "base/scoped.h"
#include "format/from_bundle.h"
#include "format/table.h"
#include "support/harness.h"

static const int64_t three[] = {3};
static const tensor_info tensors[] = {
    {"a", three, 3, RANKRUN_U8, 1, 0},
    {"b", NULL, 4, RANKRUN_F32, 0, 1},
    {"c", three, 3, RANKRUN_U8, 1, 0},
};

static int export_table(void)
{
    scoped(table_free) table built = {0};
    int fd = -1;
    ck_assert(table_build(tensors, COUNT_OF(tensors), NULL, 1, &built) == RANKRUN_OK);
    ck_assert(table_export(&built, &fd) == RANKRUN_OK);
    return fd;
}

TEST(its_tensors_and_ties_are_read_from_the_segment)
{
    static const char data[TABLE_TENSOR_ALIGNMENT + 4] = {[TABLE_TENSOR_ALIGNMENT] = 'x'};
    scoped(checkpoint_close) checkpoint model;
    ck_assert(checkpoint_from_bundle(export_table(), io_memfd_sealed("data", data, sizeof data), &model) == RANKRUN_OK);
    ck_assert(model.tensor_count == 3 && model.data_bytes == 7 && checkpoint_is_current(&model));
    ck_assert_str_eq(model.tensors[2].name, "c");
    ck_assert(model.tensors[2].owner == 0 && model.tensors[2].shape[0] == 3);

    scoped_fd fd = -1;
    char byte = 0;
    ck_assert(checkpoint_open_file(&model, model.places[1].file, &fd) == RANKRUN_OK);
    ck_assert(io_read_at(fd, &byte, 1, model.places[1].offset_bytes) && byte == 'x');
}

TEST(a_segment_that_is_too_small_is_refused_and_closed)
{
    checkpoint model;
    ck_assert(checkpoint_from_bundle(export_table(), io_memfd("data", 8), &model) == RANKRUN_E_INVALID);
}
