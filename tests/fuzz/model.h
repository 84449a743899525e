/* What the targets for a model's files share. */
#pragma once

#include "format/checkpoint.h"
#include "fuzz/fuzz.h"

#define MODEL_U8(name, size, start, end)                                                                               \
    "\"" name "\":{\"dtype\":\"U8\",\"shape\":[" #size "],\"data_offsets\":[" #start "," #end "]}"

void model_add_words(void);

/* A part that does not start like a header stands for the start of the file, length and all. */
bool model_is_header(fuzz_bytes part);

/* Takes two parts, a header and the data, and makes a safetensors file of them as fuzz_create_file() does. */
int model_create_file(int number, fuzz_bytes *rest);

/* Opens a model, and requires that it is either sound or refused with a message. */
bool model_open(const char *path, const checkpoint_tie *ties, size_t tie_count, checkpoint *result);
