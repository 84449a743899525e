/* Everything that is known before any process starts: the machine, the node's place, the model's headers, the plan. */
#pragma once

#include "layout/layout.h"
#include "plan/launch.h"

/* main() owns it, and the supervisor gives each of its parts only the members that it needs. It points into itself, so
 * it stays at one address. */
typedef struct {
    config settings;
    machine host;
    cluster place;
    checkpoint model;
    plan plan;
    layout layout;
    launch launch;      /* only if there is a command */
    int program_status; /* the exit status for a program that cannot be executed, or 0 */
} setup;

/* Goes on from `settings`, which config_read() filled, and adds what is wrong to `found`. Only a failure of the
 * launcher's own is returned. */
rankrun_status setup_prepare(setup *self, faults *found);

/* Plans again for the place that a round of the rendezvous gave this node. The plan so far was for a place that was
 * only assumed, and the model may be a newer checkpoint by now. */
rankrun_status setup_join_round(setup *self, const cluster_round *round, faults *found);

void setup_free(setup *self);
