/* Fuzzes a sharded model. The parts of an input: the index, and the header and data of the shards "101" and "102". */
#include <string.h>

#include "base/scoped.h"
#include "fuzz/model.h"

#define FIRST_SHARD FUZZ_BREAK "{" MODEL_U8("a", 1, 0, 1) "," MODEL_U8("c", 0, 1, 1) "}" FUZZ_BREAK "1"
#define SECOND_SHARD FUZZ_BREAK "{\"__metadata__\":{\"d\":\"a\"}," MODEL_U8("b", 2, 0, 2) "}" FUZZ_BREAK "12"

void fuzz_prime(void)
{
    fuzz_add_seed(fuzz_text("{\"weight_map\":{\"a\":\"101\",\"c\":\"101\"}}" FIRST_SHARD));
    fuzz_add_seed(
        fuzz_text("\xef\xbb\xbf{\"metadata\": {\"total_size\": 3, \"tied\": \"b\"}, \"more\": [null],\n"
                  "\"weight_map\": {\"b\": \"102\", \"c\": \"101\", \"a\": \"101\"}}" FIRST_SHARD SECOND_SHARD));
    fuzz_add_words("\"weight_map\": \"metadata\": \"100\" \"101\" \"102\"");
    model_add_words();
}

/* A shard's name is a path, and must not lead to a file that the input did not make. */
static bool may_leave_folder(fuzz_bytes index)
{
    return memchr(index.data, '/', index.size_bytes) || memmem(index.data, index.size_bytes, "\\u002", 5);
}

bool fuzz_try(fuzz_bytes input)
{
    fuzz_bytes index = fuzz_take_part(&input);
    if (may_leave_folder(index))
        return false;
    scoped_fd index_fd = fuzz_create_file(100, index);
    scoped_fd first_fd = model_create_file(101, &input);
    scoped_fd second_fd = model_create_file(102, &input);
    scoped(checkpoint_close) checkpoint model;
    return model_open(FUZZ_FOLDER "100", NULL, 0, &model);
}
