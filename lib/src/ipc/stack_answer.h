/* How the launcher asks a thread of Python's for its stack, and how the answer ends. */
#pragma once

#include <signal.h>

/* It is ignored by default, so it cannot harm a process that has just lost its handler, by an exec or in its exit. */
#define STACK_SIGNAL SIGURG

/* The last byte. faulthandler writes neither. */
enum {
    STACK_WHOLE = 1,
    STACK_TORN = 2 /* the signal came at a bad moment; ask again */
};
