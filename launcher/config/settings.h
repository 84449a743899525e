/* The one table of settings, which drives the flags, the variables, the INI file, the help and the reference. */
#pragma once

#include "config/config.h"

typedef struct setting setting;

/* One value that the user gave. */
typedef struct {
    config *config;
    const setting *setting;
    origin origin;
    char *text;          /* in the config's arena; reading may cut it up */
    rank_selector ranks; /* of the section that it is in */
    const char *folder;  /* ends in "/", or is empty: what a relative path starts from */
    const char *home;    /* NULL if unknown */
} assignment;

typedef struct {
    /* `field` starts with an origin, which the caller sets. A type that adds to one of the config's lists has none. */
    rankrun_status (*read)(const assignment *given, void *field);
    /* NULL for a type that has no field. */
    void (*print)(const setting *self, const void *field, FILE *out);
    bool repeatable;
    bool keeps_quotes;   /* it deals with the file's quotes itself */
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
    AS_TORCHRUN = 1 << 1, /* as torchrun takes it: its flag may be cut short, and it has a PET_ variable */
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
    const char *flag; /* only if that is another word */
    const value_type *type;
    size_t offset;           /* of its field in a config, or 0 */
    const keyword *keywords; /* the words that a number may be instead */
    const char *argument;    /* what stands for the value in the help; NULL for a flag that takes none */
    const char *fallback;    /* the default, as a user would write it */
    const char *example;     /* for the starter config */
    const char *help;        /* for one that is refused, what to do instead */
    setting_group group;
    unsigned places;
    int least, most; /* the range of a number; `most` is 0 if only keywords will do */
    int constant;    /* the action, verbosity or policy that it stands for */
    char letter;
};

/* NULL past the end. */
const setting *setting_at(size_t index);

/* The first that has this name and one of these places, or NULL. */
const setting *setting_find(const char *name, unsigned places);

/* "--start-method" and "PET_START_METHOD" */
phrase setting_flag(const setting *self);
phrase setting_variable(const setting *self);

/* Where a key of the file goes: "[job]". */
const char *setting_section(const setting *key);

const char *setting_group_title(setting_group group);

/* NULL if none has that value. */
const char *keyword_name(const keyword *keywords, int value);
