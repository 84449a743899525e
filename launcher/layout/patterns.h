/* Sorts a model's tensors into kinds by the config's patterns that they match. */
#pragma once

#include "launcher_api/base.h"
#include "layout/stages.h"

typedef struct {
    size_t first;
    size_t end;
} match_span;

/* Tensors of one kind match the same patterns. Tied names count as one tensor. */
typedef struct {
    size_t count;
    uint32_t *kind_of; /* for each tensor */
    array matches;     /* of uint32_t: kinds */
    match_span *spans; /* of `matches`: the kinds that one pattern matches */
    uint32_t *span_of; /* for each of the config's rules that has a pattern */
} tensor_kinds;

/* Call array_free() on `matches` in every case. The other arrays are in the builder's scratch arena. */
rankrun_status patterns_find_kinds(layout_builder *self, tensor_kinds *result);

/* Adds the fault for a pattern that matches no tensor, with a pattern that would if there is a near one. */
void suggestions_refuse_pattern(layout_builder *self, const policy_rule *rule);
