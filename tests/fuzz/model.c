/* Makes a model's files from an input, and checks what is read from them. */
#include "fuzz/model.h"

#include <string.h>

#include "base/io.h"
#include "base/scoped.h"
#include "format/table.h"

void model_add_words(void)
{
    fuzz_add_words(
        "\"dtype\": \"shape\": \"data_offsets\": \"__metadata__\": \"format\" null true [] {} 1.5 -1 "
        "4294967296 9223372036854775807 \\u0000 \\u00e9 \\ud83d\\ude00 \\n \\\" \xef\xbb\xbf GGUF PK\x03\x04 "
        "1,1,1,1,1,1,1,1,");
    for (rankrun_dtype dtype = RANKRUN_BOOL; rankrun_dtype_name(dtype); dtype++)
        fuzz_add_word(fuzz_text(rankrun_dtype_name(dtype)));
}

bool model_is_header(fuzz_bytes part)
{
    return part.size_bytes > 0 && (part.data[0] == '{' || part.data[0] == ' ');
}

int model_create_file(int number, fuzz_bytes *rest)
{
    fuzz_bytes header = fuzz_take_part(rest), data = fuzz_take_part(rest);
    uint64_t length = header.size_bytes;
    int fd = fuzz_create_file(number, (fuzz_bytes){(const char *)&length, model_is_header(header) ? sizeof length : 0});
    fuzz_require(io_write_all(fd, header.data, header.size_bytes) && io_write_all(fd, data.data, data.size_bytes),
                 strerror(errno));
    return fd;
}

static void require_sound_tensor(const checkpoint *model, size_t index)
{
    const tensor_info *tensor = &model->tensors[index];
    const checkpoint_place *place = &model->places[index];
    uint64_t nbytes;
    fuzz_require(index == 0 || strcmp(tensor[-1].name, tensor->name) < 0, tensor->name);
    fuzz_require_ok(tensor_measure(tensor->dtype, tensor->ndim, tensor->shape, &nbytes));
    fuzz_require(nbytes == tensor->nbytes && place->file < model->file_count, tensor->name);
    fuzz_require(size_within(place->offset_bytes, nbytes, model->files[place->file].size_bytes), tensor->name);
    fuzz_require(tensor->owner < model->tensor_count && model->tensors[tensor->owner].owner == tensor->owner,
                 tensor->name);
    for (size_t i = 0; i < index && nbytes > 0; i++) {
        const checkpoint_place *other = &model->places[i];
        bool overlaps = other->file == place->file && other->offset_bytes < place->offset_bytes + nbytes &&
                        place->offset_bytes < other->offset_bytes + model->tensors[i].nbytes;
        fuzz_require(overlaps == (model->tensors[i].owner == tensor->owner), tensor->name);
    }
}

/* What the launcher accepts, a rank must. */
static void require_table_travels(const checkpoint *model)
{
    scoped(table_free) table sent = {0};
    scoped(table_free) table received = {0};
    scoped_fd fd = -1;
    fuzz_require_ok(table_build(model->tensors, model->tensor_count, NULL, 1, &sent));
    fuzz_require_ok(table_export(&sent, &fd));
    fuzz_require_ok(table_import(fd, &received));
}

bool model_open(const char *path, const checkpoint_tie *ties, size_t tie_count, checkpoint *result)
{
    if (checkpoint_open(path, ties, tie_count, result) != RANKRUN_OK) {
        fuzz_require_text(rankrun_last_error());
        fuzz_require(!result->catalog && result->failed_tie < (long)tie_count, rankrun_last_error());
        return false;
    }
    for (size_t i = 0; i < result->tensor_count; i++)
        require_sound_tensor(result, i);
    require_table_travels(result);
    return true;
}
