/* The tensors, files and metadata that are read from a model's headers. A checkpoint is built from them. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "format/checkpoint.h"

/* A tensor and where it is stored. A tied name that no file stores has dtype 0 until ties are resolved. */
typedef struct {
    tensor_info tensor;
    checkpoint_place place;
} catalog_entry;

/* A member of a JSON map of strings. */
typedef struct {
    const char *key;
    const char *value;
} text_pair;

typedef struct catalog {
    arena memory;         /* holds the strings and shapes, and the checkpoint's lists */
    const char *request;  /* the path as the caller gave it */
    checkpoint_file root; /* the file that it resolved to: a safetensors file or a shard index */
    const char *warning;  /* becomes the checkpoint's */
    array files;          /* of checkpoint_file */
    array entries;        /* of catalog_entry; freed once the checkpoint is built */
    array metadata;       /* of text_pair, from all the files; freed likewise */
} catalog;

/* The strings and the shape must outlive the catalog, as those in its `memory` do. */
rankrun_status catalog_add_entry(catalog *self, const catalog_entry *entry);

/* Sorts the entries by name and then by file, and refuses a name that one file stores twice. */
rankrun_status catalog_sort(catalog *self);

/* The index of `name` among the first `count` entries, which are sorted; or -1. */
long catalog_find(const catalog *self, size_t count, const char *name);

/* Adds to an array of text_pair, of at most TENSOR_MAX_COUNT items. `what` names it in a message. */
rankrun_status pairs_add(array *pairs, const char *key, const char *value, const char *what);

/* Sorts the pairs from `first` on by key, and refuses a key that comes twice among them. */
rankrun_status pairs_sort(array *pairs, size_t first, const char *what);
