/* What is gathered from a model's headers on the way to a checkpoint, and the memory that the checkpoint lives in. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "format/checkpoint.h"

/* A name that only a tie gives has no dtype (0) until ties are resolved. */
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
    arena memory;
    const char *request;  /* the path as the caller gave it */
    checkpoint_file root; /* what that led to: the one file, or the shard index */
    const char *warning;  /* for the checkpoint */
    array files;          /* of checkpoint_file */
    array entries;        /* of catalog_entry; freed once the checkpoint is built */
    array metadata;       /* of text_pair, from all the files; freed likewise */
} catalog;

/* The strings and the shape must outlive the catalog, as those in its `memory` do. */
rankrun_status catalog_add_entry(catalog *self, const catalog_entry *entry);
rankrun_status catalog_add_file(catalog *self, const checkpoint_file *file);

/* Sorts the entries by name and then by file, and refuses a name that one file stores twice. */
rankrun_status catalog_sort(catalog *self);

/* The index of `name` among the first `count` entries, which are sorted; or -1. */
long catalog_find(const catalog *self, size_t count, const char *name);

/* Adds to an array of text_pair, which is held to the same limit as tensors. `what` names it in a message. */
rankrun_status pairs_add(array *pairs, const char *key, const char *value, const char *what);

/* Sorts the pairs from `first` on by key, and refuses a key that comes twice among them. */
rankrun_status pairs_sort(array *pairs, size_t first, const char *what);
