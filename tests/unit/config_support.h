/* What the tests of the config share: reading one from a command line and a file's text. */
#pragma once

#include <stdlib.h>

#include "base/rules.h"
#include "base/scoped.h"
#include "config/config.h"
#include "support/harness.h"

#define WORDS(...) ((const char *[]){__VA_ARGS__, NULL})

/* The latest config that was read, and its faults. */
static config settings;
static faults found;

/* `flags` and `variables` end in NULL, or are NULL. */
static inline rankrun_status read_with(const char *const *flags, const char *const *variables)
{
    char *argv[64] = {"rankrun"};
    int argc = 1;
    for (; flags && flags[argc - 1]; argc++)
        argv[argc] = (char *)flags[argc - 1];
    config_free(&settings);
    found.count = 0;
    return config_read(argc, argv, (char **)variables, &settings, &found);
}

static inline const char *all_faults(void)
{
    const char *text = "";
    for (size_t i = 0; i < found.count && i < FAULTS_KEPT; i++)
        text = test_format("%s%s\n", text, found.messages[i]);
    return text;
}

static inline void read_sound(const char *const *flags, const char *const *variables)
{
    rankrun_status status = read_with(flags, variables);
    ck_assert_msg(status == RANKRUN_OK, "%s", all_faults());
}

/* Some file systems flush a file that is truncated and written again, which makes thousands of rounds slow. */
static inline void write_anew(const char *path, const char *text)
{
    unlink(path);
    test_write_file(path, text);
}

/* Saves the text as job.ini, and reads it for --check. */
static inline rankrun_status read_file(const char *text)
{
    write_anew("job.ini", text);
    return read_with(WORDS("--check", "-c", "job.ini"), WORDS("HOME=/home/me"));
}

static inline void read_sound_file(const char *text)
{
    rankrun_status status = read_file(text);
    ck_assert_msg(status == RANKRUN_OK, "%s", all_faults());
}

static inline const char *output_of(void (*print)(FILE *out))
{
    char *text = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    ck_assert_ptr_nonnull(out);
    print(out);
    ck_assert_int_eq(fclose(out), 0);
    const char *kept = test_format("%s", text);
    free(text);
    return kept;
}

static inline void settings_print(FILE *out)
{
    assert_ok(config_print(&settings, out));
}

/* What --print-config gives for the latest config. */
static inline const char *printed(void)
{
    return output_of(settings_print);
}

/* The words of the latest config's command, each in <>. */
static inline const char *command_words(void)
{
    const char *text = "";
    for (char **word = settings.command.argv; word && *word; word++)
        text = test_format("%s<%s>", text, *word);
    return text;
}

static inline rankrun_policy policy_of(const config *self, int rank, int local_rank, const char *tensor)
{
    rankrun_policy policy = RANKRUN_COW;
    for (size_t i = 0; i < self->rule_count; i++) {
        const policy_rule *rule = &self->rules[i];
        if (rank_selector_matches(&rule->ranks, rank, local_rank) &&
            (!rule->pattern || rules_match(rule->pattern, tensor)))
            policy = rule->policy;
    }
    return policy;
}
