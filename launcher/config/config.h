/* What the user asked for: the flags, the PET_* variables and the INI file, merged, checked and typed.
 *
 * A setting that was not given holds its default, and origin_given() of its `origin` is false. Checks that need the
 * job's size, the model or the machine are left to later stages, which report their faults against these origins. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "config/faults.h"
#include "config/range_set.h"
#include "launcher_api/base.h"
#include "rankrun.h"

enum {
    CONFIG_MAX_BYTES = 1 << 20,
    CONFIG_MAX_PREFIX_BYTES = 256,                 /* of log_line_prefix_template */
    CONFIG_MAX_RANKS = 4096,                       /* on one node */
    CONFIG_MAX_NODES = INT_MAX / CONFIG_MAX_RANKS, /* so that the world's size is an int */
    CONFIG_NONE = -1 /* a number or duration that is "none", or was not given and has no default */
};

typedef enum {
    ACTION_RUN,
    ACTION_CHECK,
    ACTION_DRY_RUN,
    ACTION_DRY_RUN_JSON,
    ACTION_PRINT_CONFIG,
    ACTION_INIT,
    ACTION_DOCTOR,
    ACTION_STATUS,
    ACTION_STACKS,
    ACTION_HELP,
    ACTION_VERSION
} config_action;

static inline bool action_asks_job(config_action action)
{
    return action == ACTION_STATUS || action == ACTION_STACKS;
}

/* What `ranks` may be besides a count. */
enum {
    RANKS_AUTO = -1,
    RANKS_CPU = -2,
    RANKS_GPU = -3,
    RANKS_XPU = -4
};

/* What a device may be besides a CUDA ordinal. */
enum {
    DEVICE_CPU = RANKRUN_CPU,
    DEVICE_CUDA_IN_TURN = -2
};

typedef enum {
    START_SPAWN,
    START_FORK,
    START_FORKSERVER
} start_method;

typedef enum {
    OUTPUT_LINES,
    OUTPUT_TAGGED,
    OUTPUT_RAW
} output_mode;

typedef enum {
    ON_STALL_REPORT,
    ON_STALL_FAIL
} stall_action;

typedef enum {
    BIND_NONE,
    BIND_NUMA,
    BIND_CORES
} bind_mode;

/* Each *_setting type starts with its origin, so that generic code can reach it through the field's offset. */

typedef struct {
    origin origin;
    int value;
} int_setting;

typedef struct {
    origin origin;
    bool value;
} bool_setting;

typedef struct {
    origin origin;
    const char *value; /* NULL if there is none */
} text_setting;

typedef struct {
    origin origin;
    int64_t value_ms;
} duration_setting;

typedef struct {
    origin origin;
    char **argv; /* as typed, ending in NULL, with ${local_rank} still in it; NULL if there is no command */
    size_t argc;
} command_setting;

typedef struct {
    origin origin;
    const char *host; /* NULL if there is none; an IPv6 address has no brackets */
    int port;         /* or CONFIG_NONE */
} endpoint_setting;

typedef struct {
    origin origin;
    int value; /* the fewest that the job may have */
    int most;  /* more than `value` for an elastic job */
} nodes_setting;

typedef struct {
    origin origin;
    uint64_t mask; /* of SIGNAL_BIT()s */
} signals_setting;

#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))

typedef struct {
    origin origin;
    range_set set; /* empty if not given */
} range_set_setting;

/* --redirects or --tee: the local ranks whose stdout, and whose stderr, it applies to. */
typedef struct {
    origin origin;
    const char *text; /* "3" or "0:1,1:2"; NULL if not given */
    range_set stdout_ranks;
    range_set stderr_ranks;
} streams_setting;

/* The ranks that a [rank ...] or [local_rank ...] section, or the RANKS of a --policy, names. */
typedef struct {
    origin origin; /* of the section's header, or the flag */
    range_set set; /* empty: no ranks were named, so it applies to all */
    bool local;
} rank_selector;

static inline bool rank_selector_matches(const rank_selector *ranks, int rank, int local_rank)
{
    return ranks->set.count == 0 || range_set_contains(&ranks->set, ranks->local ? local_rank : rank);
}

typedef struct {
    origin origin; /* its kind tells a flag's rule from the file's */
    rank_selector ranks;
    const char *pattern; /* NULL: every tensor */
    rankrun_policy policy;
    bool may_match_nothing;
} policy_rule;

/* `name` is one more name for the tensor `target`. */
typedef struct {
    origin origin;
    const char *name;
    const char *target;
} tensor_tie;

typedef struct {
    origin origin;
    const char *name;
    const char *value;
} env_variable;

typedef enum {
    RANK_DEVICE,
    RANK_CPUS,
    RANK_NUMA_NODE,
    RANK_ENV
} rank_setting_kind;

/* One key of a [rank ...] or [local_rank ...] section, other than a policy. */
typedef struct {
    origin origin;
    rank_selector ranks;
    rank_setting_kind kind;
    int number;        /* RANK_DEVICE, RANK_NUMA_NODE */
    range_set cpus;    /* RANK_CPUS */
    const char *name;  /* RANK_ENV */
    const char *value; /* RANK_ENV */
} rank_setting;

typedef struct config {
    config_action action;
    int verbosity;       /* a say_level */
    text_setting file;   /* --config */
    text_setting report; /* --report */
    bool_setting json;   /* --json; for --dry-run, `action` already reflects it */
    int asked_pid;       /* of --status or --stacks; 0 if none was given */

    /* [job] */
    command_setting command;
    bool_setting module;
    bool_setting no_python;
    bool_setting run_path;
    int_setting ranks;        /* 1 to CONFIG_MAX_RANKS, or one of the RANKS_ values */
    int_setting start_method; /* a start_method */
    text_setting preload;     /* names joined by commas alone, such as "auto,transformers"; or "none" */
    int_setting max_restarts;
    duration_setting grace;
    duration_setting timeout;       /* or CONFIG_NONE */
    duration_setting stall_timeout; /* or CONFIG_NONE */
    int_setting on_stall;           /* a stall_action */
    text_setting keep_dir;
    int_setting keep_every;
    int_setting output; /* an output_mode */
    text_setting log_dir;
    int_setting stdin_rank; /* or CONFIG_NONE */
    int_setting bind;       /* a bind_mode */

    /* [job]: torchrun's settings. For one that was not given, a value from the engine (Slurm, mpirun or an outer
     * torchrun) overrides the default. */
    nodes_setting nnodes;  /* default 1 */
    int_setting node_rank; /* default 0 */
    text_setting master_addr;
    int_setting master_port; /* 0 to 65535, or CONFIG_NONE */
    bool_setting standalone;
    text_setting rdzv_id;
    text_setting rdzv_backend;
    endpoint_setting rdzv_endpoint;
    text_setting rdzv_conf;
    duration_setting exit_barrier_timeout; /* if not given, torchrun's default applies */
    text_setting role;                     /* default "default" */
    text_setting local_addr;
    signals_setting signals_to_handle; /* default TERM, INT, HUP and QUIT */
    bool_setting virtual_local_rank;
    streams_setting redirects;
    streams_setting tee;
    text_setting log_line_prefix_template; /* as typed, with its macros; one line */
    range_set_setting local_ranks_filter;

    /* [model] */
    text_setting model; /* a path, absolute or from the caller's directory, or "hf:org/name" */
    int_setting device; /* a CUDA ordinal, DEVICE_CPU or DEVICE_CUDA_IN_TURN */
    tensor_tie *ties;
    size_t tie_count;

    /* From [model], the ranks' sections and --policy, weakest first: the last rule that matches wins. What none
     * matches is RANKRUN_COW. */
    policy_rule *rules;
    size_t rule_count;

    /* [env] */
    env_variable *env;
    size_t env_count;

    /* In the file's order: the last that matches a rank wins, over `device` and `env` too. */
    rank_setting *rank_settings;
    size_t rank_setting_count;

    /* Every [rank ...] and [local_rank ...] header, empty sections too, and each --policy that names ranks. */
    rank_selector *selectors;
    size_t selector_count;

    /* Messages for the user about settings that will be ignored. */
    const char **warnings;
    size_t warning_count;

    arena arena; /* owns all that the fields above point to */
} config;

/* Reads the command line (argv[0] is skipped), the variables in `envp` and the file that --config names. What is wrong
 * with them is added to `found`, and gives RANKRUN_E_INVALID; `result` then has every setting that was valid, so later
 * stages can look for their own faults. RANKRUN_E_LIMIT means that memory ran out. Call config_free() in every case. */
rankrun_status config_read(int argc, char **argv, char **envp, config *result, faults *found);
void config_free(config *self);

/* The settings for a bundle that a rank publishes: the job's, with more rules. `policies` has values of --policy, each
 * with its NUL. They rank above the job's plain policy, and below its rules for ranks or patterns. Only
 * `with_job_rules` do those apply at all. `job` must outlive the result. Call config_free() in every case. */
rankrun_status config_derive(const config *job, const char *policies, size_t size_bytes, bool with_job_rules,
                             config *result);

void config_say_warnings(const config *self);

/* The effective settings, as an INI file that reads back the same from any folder. Check `out` for write errors. */
rankrun_status config_print(const config *self, FILE *out);

/* What --init and --help print. */
void config_print_starter(FILE *out);
void config_print_help(FILE *out);

/* "spawn", "fork" or "forkserver" */
const char *start_method_name(start_method method);

/* "cpu", "cuda" or "cuda:1" */
phrase device_text(int device);

/* "90s", "10m" or "1500ms" */
phrase duration_text(int64_t duration_ms);
