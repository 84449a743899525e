/* Matches names against a pattern at a known cost. fnmatch() cannot be interrupted, so its time is bounded beforehand:
 * at each byte of the name, the latest "*" may try the part of the pattern that follows it. */
#include "layout/matcher.h"

#include <string.h>

#include "launcher_api/tensors.h"

enum {
    STEPS_PER_CALL = 30,
    STEPS_PER_BYTE = 2, /* of the name and of the pattern */
    STEPS_PER_RETRY = 4,
    STEPS_PER_RETRIED_BYTE = 3,
    STEPS_PER_BRACKETED_BYTE = 6 /* on top of those: a class such as [:digit:] is looked up by name each time */
};

/* At most this many of its bytes are in brackets. One that is never closed is read to the end. */
static size_t bracketed_bytes(const char *pattern)
{
    const char *first = strchr(pattern, '['), *last = strrchr(pattern, ']');
    if (!first)
        return 0;
    return last && last > strrchr(pattern, '[') ? (size_t)(last - first) : strlen(first);
}

void matcher_init(matcher *self, const char *pattern)
{
    size_t size_bytes = strlen(pattern), in_brackets = bracketed_bytes(pattern);
    *self = (matcher){.pattern = pattern,
                      .pass_steps = STEPS_PER_BYTE * size_bytes + STEPS_PER_BRACKETED_BYTE * in_brackets,
                      .has_bracket = in_brackets > 0};
    size_t retried_byte_steps = STEPS_PER_RETRIED_BYTE + (strstr(pattern, "[:") ? STEPS_PER_BRACKETED_BYTE : 0);
    for (const char *part = pattern; (part = strchr(part, '*'));) {
        part += strspn(part, "*?"); /* which are passed once, not retried */
        size_t part_bytes = strcspn(part, "*[\\");
        if (part[part_bytes] != '*') /* a "*" in brackets or after a backslash would not end it */
            part_bytes = size_bytes - (size_t)(part - pattern);
        uint32_t *most =
            *part == '[' || *part == '\\' ? &self->any_retry_steps : &self->retry_steps[(unsigned char)*part];
        *most = (uint32_t)size_max(*most, STEPS_PER_RETRY + retried_byte_steps * part_bytes);
    }
}

bool matcher_matches(const matcher *self, const char *name, int64_t *steps_left)
{
    uint64_t steps = STEPS_PER_CALL + self->pass_steps, bracket_count = 0;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        steps += STEPS_PER_BYTE + self->retry_steps[*at] + self->any_retry_steps;
        bracket_count += *at == '[';
    }
    /* A "[" that is never closed stands for itself, which takes reading the rest of the pattern to find out. */
    if (!size_multiply(steps, 1 + (self->has_bracket ? bracket_count : 0), &steps))
        steps = UINT64_MAX;
    return steps_spend(steps_left, steps) && rules_match(self->pattern, name);
}
