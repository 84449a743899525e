/* Finds the sections and keys in the text of an INI file. It knows nothing of what they mean. */
#pragma once

#include <stdbool.h>

#include "config/faults.h"

typedef struct {
    origin origin;
    bool indented;
    char *name;  /* a key, or what is in a section's brackets; NULL for a malformed header */
    char *value; /* NULL for a section. It is trimmed and has no comment, but still has its quotes */
} ini_entry;

/* Calls `take` for each header and key, and adds a fault for each malformed line. It modifies `text`, which the
 * entries point into. */
void ini_lines_parse(char *text, const char *file_name, faults *found,
                     void (*take)(void *context, const ini_entry *entry), void *context);
