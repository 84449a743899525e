/* The state that flags.c, variables.c and file.c share while a config is read. */
#pragma once

#include "config/settings.h"

typedef struct {
    config *config;
    faults *faults;
    char **envp;
    bool ranks_is_invalid;
    bool may_lack_command; /* an earlier fault may explain a missing command, which is then not reported */
    bool out_of_memory;
} reader;

/* Turns a failure, whose message is rankrun_last_error(), into a fault. Returns whether `status` is RANKRUN_OK. */
bool reader_check(reader *self, origin where, rankrun_status status);

/* Adds a text from the config's arena to its warnings. NULL means that memory ran out. */
void reader_warn(reader *self, const char *text);

/* An assignment of a copy of `text`, with paths starting from the caller's directory. Its text is NULL if memory ran
 * out, which reader_assign() reports. */
assignment reader_assignment(reader *self, const setting *target, const char *text, origin where);

/* Checks the value, and keeps it unless a stronger source has given the setting already. */
void reader_assign(reader *self, assignment given);

/* The sources, which are read in this order: strongest first. */
void flags_read(reader *self, int argc, char **argv);
void variables_read(reader *self);
void file_read(reader *self, const char *path);
