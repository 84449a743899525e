/* Finds the processes that belong to each of some session leaders: those in its session, and their descendants. */
#pragma once

#include "inspect/python_stack.h"
#include "process/procfs.h"

typedef enum {
    MEMBER_CHILD,
    MEMBER_PROGRAM, /* the leader, or what it runs if it is a wrapper such as a shell */
    MEMBER_WRAPPER
} member_role;

typedef struct {
    process_info info;
    size_t leader; /* an index into the leaders */
    member_role role;
    stack_pipe pipe;
} family_member;

/* Adds a family_member to `members` for each process, in order of pid. A leader of 0 has none. */
rankrun_status family_list(const pid_t *leaders, size_t leader_count, array *members);
