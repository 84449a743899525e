/* The types of value that a setting can have. */
#pragma once

#include "config/settings.h"

/* In values.c: those that fill one field of the config. */
extern const value_type type_number, type_switch, type_duration, type_text, type_path, type_command, type_modules,
    type_device, type_rank_set;

/* In values_torchrun.c: the forms that only torchrun's settings have. */
extern const value_type type_nodes, type_endpoint, type_signals, type_streams, type_line_prefix, type_ignored,
    type_refused;

/* In values_lists.c: those that add to one of the config's lists. */
extern const value_type type_policy, type_patterns, type_policy_flag, type_tie, type_rank_device, type_rank_cpus,
    type_rank_numa_node;

/* In flags.c: those that choose what the launcher does. */
extern const value_type type_action, type_verbosity;

/* `; did you mean "clone"?`, or else "; use cow, clone, readonly or shared" with `first` ahead of those. */
phrase value_advice(const char *text, const char *first, const keyword *keywords);

/* Any letter case will do. The message names `what`, and has the nearest spelling or else the choices. */
rankrun_status value_read_keyword(const char *text, const char *what, const keyword *keywords, int *value);

/* A whole number in the setting's range, or one of its keywords. */
rankrun_status value_read_number(const char *text, const setting *self, int *value);

/* Whether a path that is this setting's value starts from some folder. */
bool value_is_relative_path(const setting *self, const char *path);

/* One of `value_devices`, or cuda:N. */
extern const keyword value_devices[];
rankrun_status value_read_device(const char *text, int *device);
void value_print_device(int device, FILE *out);

/* The set's memory is the config's. */
rankrun_status value_read_rank_set(config *owner, const char *text, rank_set *set);

/* Reads the ranks that a section or a flag names, and adds them to the config's selectors. */
rankrun_status value_read_selector(config *owner, const char *text, rank_selector *ranks);

/* Adds NAME = the given value to [env], or to the settings of the given ranks. */
rankrun_status value_read_variable(const assignment *given, const char *name);
