/* The one environment variable that tells a process what the launcher started it as, and which of its inherited
 * descriptors lead to the launcher. */
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "rankrun.h"

#define LINK_VARIABLE "RANKRUN_LINK"

typedef enum {
    ROLE_NONE = 0, /* there is no launcher */
    ROLE_RANK = 1,
    ROLE_FORK_AT_INIT = 2,   /* a template that forks in rankrun_init() */
    ROLE_FORK_AT_LOAD = 3,   /* a template that forks when librankrun is loaded, before main() */
    ROLE_FORK_IN_PYTHON = 4, /* a template that forks when Python's fork server says so */
} link_role;

typedef struct {
    link_role role;
    int local_rank;
    int socket_fd;
    int control_block_fd; /* -1 for a template */
} launcher_link;

/* The variable's value. */
phrase link_format(const launcher_link *self);

/* Reads the variable. It fails if the descriptors were not passed down to this process, and still sets the role. */
rankrun_status link_read(launcher_link *result);
