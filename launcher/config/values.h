/* What describes a setting, and the types of value that one can have. The table of settings is in settings.c. */
#pragma once

#include "config/config.h"

typedef struct setting setting;

/* One value that the user gave. */
typedef struct {
    config *config;
    const setting *setting;
    origin origin;
    void *field;         /* where the value goes; NULL for a setting with no offset */
    char *text;          /* in the config's arena; parsing may modify it */
    rank_selector ranks; /* of the section that it is in */
    const char *folder;  /* ends in "/", or is empty: what a relative path starts from */
    const char *home;    /* NULL if unknown */
} assignment;

typedef struct {
    /* Parses the text into the field, whose origin the caller sets. */
    rankrun_status (*read)(const assignment *given);
    /* NULL for a type that has no field. */
    void (*print)(const setting *self, const void *field, FILE *out);
    bool repeatable;
    bool keeps_quotes;   /* `read` gets the file's value with its quotes still on */
    bool empty_is_unset; /* else an empty value is a fault */
} value_type;

/* Lists of these end with a NULL word. */
typedef struct {
    const char *word;
    int value;
} keyword;

/* Where a setting may be given. */
enum {
    AS_FLAG = 1 << 0,
    AS_TORCHRUN = 1 << 1, /* torchrun has it too: its flag may be abbreviated, and it has a PET_ variable */
    IN_JOB = 1 << 2,
    IN_MODEL = 1 << 3,
    IN_RANK = 1 << 4,
    IN_FILE = IN_JOB | IN_MODEL | IN_RANK
};

typedef enum {
    GROUP_GENERAL,
    GROUP_JOB,
    GROUP_MODEL,
    GROUP_RANK,
    GROUP_TORCHRUN,
    GROUP_IGNORED,
    GROUP_REFUSED,
    GROUP_COUNT
} setting_group;

struct setting {
    const char *name; /* its key, and its flag with "-" for "_" */
    const char *flag; /* the flag's name, if it differs from the key */
    const value_type *type;
    size_t offset;           /* of its field in a config, or 0 */
    const keyword *keywords; /* the words that it accepts, besides or in place of numbers */
    const char *argument;    /* what stands for the value in the help; NULL for a flag that takes none */
    const char *fallback;    /* the default, as a user would write it */
    const char *example;     /* for the starter config */
    const char *help;        /* what it does; for GROUP_REFUSED, what to use instead */
    setting_group group;
    unsigned places;
    int least, most; /* the range of a number; `most` is 0 if only keywords will do */
    int constant;    /* the action, verbosity or policy that it stands for */
    char letter;     /* its short flag, or 0 */
};

/* In values.c: the general types. */
extern const value_type type_number, type_switch, type_duration, type_text, type_path, type_command, type_modules,
    type_device, type_range_set, type_action, type_verbosity;

/* In values_torchrun.c: the forms that only torchrun's settings have. */
extern const value_type type_nodes, type_endpoint, type_signals, type_streams, type_line_prefix, type_ignored,
    type_refused;

/* In values_lists.c: those that add to one of the config's lists. */
extern const value_type type_policy, type_patterns, type_policy_flag, type_tie, type_rank_device, type_rank_cpus,
    type_rank_numa_node;

/* The word that stands for `value`, or NULL. */
const char *keyword_name(const keyword *keywords, int value);

/* `; did you mean "clone"?`, or else "; use cow, clone, readonly or shared" with `first` ahead of those. */
phrase value_advice(const char *text, const char *first, const keyword *keywords);

/* Any letter case will do. The message names `what`, and has the nearest spelling or else the choices. */
rankrun_status value_read_keyword(const char *text, const char *what, const keyword *keywords, int *value);

/* A whole number in the setting's range, or one of its keywords. */
rankrun_status value_read_number(const char *text, const setting *self, int *value);

/* False for an absolute path, and for a model's "hf:" name. */
bool value_is_relative_path(const setting *self, const char *path);

/* One of `value_devices`, or cuda:N. */
extern const keyword value_devices[];
rankrun_status value_read_device(const char *text, int *device);

/* The `print` of type_text. */
void value_print_text(const setting *self, const void *field, FILE *out);

/* Adds a copy of `item` to one of the config's lists, given the addresses of the list's pointer and of its count. */
rankrun_status value_append(config *owner, void *list_address, size_t *count, const void *item, size_t item_bytes);

/* Reads the ranks that a section or a flag names, and adds them to the config's selectors. */
rankrun_status value_read_selector(config *owner, const char *text, rank_selector *ranks);

/* Adds NAME = the given value to [env], or to the settings of the given ranks. */
rankrun_status value_read_variable(const assignment *given, const char *name);
