/* Refuses a pattern that matches nothing, and suggests one that would. */
#include <string.h>

#include "launcher_api/tensors.h"
#include "layout/matcher.h"
#include "layout/patterns.h"

enum {
    SUGGESTION_NAMES = 4096, /* compared with a bad pattern: those nearest to it in sorted order */
    SUGGESTION_BYTES = 256,
    STEPS_PER_TRIAL = 150,
    STEPS_PER_LETTER_PAIR = 4 /* of two spellings that are compared */
};

typedef struct {
    spelling search;
    char best[SUGGESTION_BYTES];
    int64_t *steps_left;
} suggestion;

static bool would_match(suggestion *self, const char *pattern, const char *name)
{
    if (!steps_spend(self->steps_left, STEPS_PER_TRIAL + 8 * strlen(pattern)))
        return false;
    matcher trial;
    matcher_init(&trial, pattern);
    return matcher_matches(&trial, name, self->steps_left);
}

/* Offers the first `head_bytes` of `head` followed by `tail`, if that pattern would match `name`. */
static void offer_joined(suggestion *self, const char *name, const char *head, size_t head_bytes, const char *tail)
{
    char joined[SUGGESTION_BYTES];
    if (head_bytes + strlen(tail) >= sizeof joined)
        return;
    stpcpy(mempcpy(joined, head, head_bytes), tail);
    if (!would_match(self, joined, name) ||
        !steps_spend(self->steps_left, STEPS_PER_LETTER_PAIR * strlen(joined) * strlen(self->search.word)))
        return;
    spelling_offer(&self->search, joined);
    if (self->search.best == joined)
        self->search.best = memcpy(self->best, joined, strlen(joined) + 1);
}

/* Offers the name's leading parts in place of the pattern's, with its wildcards kept: "ln_f.*" for "ln_g.*". */
static void offer_respellings(suggestion *self, const char *pattern, const char *name)
{
    offer_joined(self, name, name, strlen(name), "");
    size_t literal_bytes = rules_literal_bytes(pattern);
    const char *tail = pattern[literal_bytes] ? memrchr(pattern, '.', literal_bytes) : NULL;
    for (const char *dot = strchr(name, '.'); tail && dot; dot = strchr(dot + 1, '.'))
        offer_joined(self, name, name, (size_t)(dot - name), tail);
}

/* Offers each of the name's parts in place of the one after a leading wildcard: "*.attn.*" for "*.atn.*". */
static void offer_inner_parts(suggestion *self, const char *pattern, const char *name)
{
    if (strncmp(pattern, "*.", 2) != 0)
        return;
    const char *tail = strchrnul(pattern + 2, '.');
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        char head[SUGGESTION_BYTES];
        snprintf(head, sizeof head, "*.%.*s", (int)strcspn(dot + 1, "."), dot + 1);
        offer_joined(self, name, head, strlen(head), tail);
    }
}

/* Whether the pattern is right but for its ends: it has or lacks a prefix such as "transformer.", or it names a layer.
 * The repair is then in `result`. */
static bool repair_ends(suggestion *self, const char *pattern, const char *name, char result[SUGGESTION_BYTES])
{
    const char *dot = strchr(pattern, '.');
    const char *repairs[][2] = {{pattern, ".*"}, {"*.", pattern}, {"", dot ? dot + 1 : pattern}};
    for (size_t i = 0; i < COUNT_OF(repairs); i++) {
        int length = snprintf(result, SUGGESTION_BYTES, "%s%s", repairs[i][0], repairs[i][1]);
        /* Without its first part a pattern may be wildcards or a layer's number alone, which match by chance. */
        bool is_vague = i == 2 && rules_literal_bytes(result) < 3;
        if (length < SUGGESTION_BYTES && !is_vague && would_match(self, result, name))
            return true;
    }
    return false;
}

static phrase suggest_pattern(layout_builder *self, const char *pattern)
{
    const checkpoint *model = self->model;
    size_t middle = rules_candidates(pattern, model->tensors, model->tensor_count).first;
    size_t start = middle - size_min(middle, SUGGESTION_NAMES / 2);
    size_t end = size_min(start + SUGGESTION_NAMES, model->tensor_count);
    suggestion nearest = {.search = {.word = pattern}, .steps_left = &self->suggestion_steps_left};
    char repaired[SUGGESTION_BYTES];
    for (size_t i = start; i < end && steps_spend(nearest.steps_left, STEPS_PER_TRIAL); i++) {
        if (strnlen(model->tensors[i].name, SUGGESTION_BYTES) == SUGGESTION_BYTES)
            continue;
        if (repair_ends(&nearest, pattern, model->tensors[i].name, repaired))
            return faults_suggestion(&(spelling){.word = pattern, .best = repaired});
        offer_respellings(&nearest, pattern, model->tensors[i].name);
        offer_inner_parts(&nearest, pattern, model->tensors[i].name);
    }
    /* The nearest of only some names may be far off. */
    return *nearest.steps_left < 0 ? (phrase){""} : faults_suggestion(&nearest.search);
}

void suggestions_refuse_pattern(layout_builder *self, const policy_rule *rule)
{
    const checkpoint *model = self->model;
    phrase pattern = text_quote(rule->pattern);
    /* Faults past those that are kept are only counted, and a suggestion for a very long pattern would not fit. */
    bool is_worth_search = self->found->count < FAULTS_KEPT && strlen(rule->pattern) < 2 * (size_t)SUGGESTION_BYTES;
    phrase hint = is_worth_search ? suggest_pattern(self, rule->pattern) : (phrase){""};
    if (model->tensor_count == 0)
        faults_add(self->found, rule->origin, "pattern %s matches no tensor; the model has none", pattern.text);
    else if (hint.text[0])
        faults_add(self->found, rule->origin, "pattern %s matches no tensor%s", pattern.text, hint.text);
    else
        faults_add(self->found, rule->origin, "pattern %s matches no tensor; it must match a whole name, such as %s",
                   pattern.text, text_quote(model->tensors[0].name).text);
}
