/* The bundles that the ranks have published, from a rank's request until the store no longer holds them. */
#pragma once

#include "store/publication.h"

typedef struct {
    /* Set these, and leave the rest zeros. */
    store *bundles;
    const plan *plan;
    machine host; /* a copy of the job's, which owns nothing */
    bool may_restart;

    publication *first;    /* the oldest */
    publication *unloaded; /* none before this one needs a load */
    void *spent_names;     /* a tsearch() tree: all that is left of those that no rank can ask for any more */
    bool *rule_has_match;  /* for each of the job's rules; NULL until they have been applied to a bundle */
} publications;

/* Adds the bundle of a MESSAGE_PUBLISH to the store, with its segments missing, and gives its entry. */
rankrun_status publications_add(publications *self, const message_head *request, size_t size_bytes, fd_list *fds,
                                store_entry **entry);

/* NULL if there is none. */
const publication *publications_find(const publications *self, const char *name);

/* Whether a bundle had that name in this attempt, and was dropped once each rank had taken it or left. */
bool publications_is_spent(const publications *self, const char *name);

/* The next one that is to be loaded, or NULL. Each is given once in an attempt. */
publication *publications_take_unloaded(publications *self);

/* Call it after store_restart(). Frees those that the store has removed, and has the others loaded again. */
void publications_restart(publications *self, bool may_restart);

/* Sends each that is for the job as a MESSAGE_PUBLISH, for the supervisor of a later attempt. */
rankrun_status publications_hand_over(const publications *self, int socket_fd);

/* Warns of each of the job's patterns that was tried on published bundles, and matched in none. */
void publications_warn_of_unused_patterns(const publications *self);

/* Removes them all from the store. */
void publications_close(publications *self);
