/* Scans all of a rank's stderr for Python tracebacks, and for messages that a peer is gone. The failure report falls
 * back on this for a rank that recorded no exception. */
#pragma once

#include "output/buffer.h"

/* {0} is one that has seen nothing. */
typedef struct {
    char *exception;          /* the last line of the last traceback, or NULL. Those that Python ignored do not count */
    bool exception_lost_peer; /* it, or one that led to it, says that a peer is gone */
    bool mentions_lost_peer;  /* so does a line since then */
    bool mentions_timeout;    /* any line has said that a framework gave up waiting */

    buffer line; /* the start of the unfinished one */
    bool in_traceback;
    bool is_ignored; /* the current traceback is of a thread, a finaliser or an exit handler */
    bool is_chained; /* it goes on from the one before */
    bool next_is_ignored;
    bool next_is_chained;
} tracebacks;

void tracebacks_add(tracebacks *self, const char *data, size_t size_bytes);
void tracebacks_free(tracebacks *self);

/* The last exception, if the rank ended with the status that Python gives to one; or NULL. */
const char *tracebacks_exception(const tracebacks *self, int wait_status);

/* Whether a rank that has ended with that status seems to have failed because a peer was gone. */
bool tracebacks_show_lost_peer(tracebacks *self, int wait_status);
