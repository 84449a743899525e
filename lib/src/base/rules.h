/* One rank's policy rules, in a form that needs no pointers and so can be shared between processes.
 *
 * A rule list is a string of rules, strongest first, ended by a zero byte. A rule is one byte of rankrun_policy, then
 * an fnmatch() pattern with its NUL. What no rule matches is RANKRUN_COW. */
#pragma once

#include "base/tensor.h"

enum {
    POLICY_SLOTS = RANKRUN_SHARED + 1 /* the length of an array that is indexed by rankrun_policy */
};

/* Whether `pattern` matches the whole of `name`. */
bool rules_match(const char *pattern, const char *name);

/* The length of what comes before the first wildcard or escape. */
size_t rules_literal_bytes(const char *pattern);

typedef struct {
    size_t first;
    size_t end;
    bool all_match; /* the pattern is a whole name, or a prefix and "*" */
} name_range;

/* The tensors whose names start with a pattern's literal prefix. They are neighbours, since names are sorted. */
name_range rules_candidates(const char *pattern, const tensor_info *tensors, size_t count);

/* Sets policies[i] for each tensor. A rule matches tied memory if it matches any of its names. */
void rules_resolve(const char *rules, const tensor_info *tensors, size_t count, uint8_t *policies);
