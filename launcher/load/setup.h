/* Everything that is known before any process starts: the machine, the node's place, the model's headers, the plan. */
#pragma once

#include "layout/layout.h"
#include "plan/launch.h"

/* It points into itself, so it stays at one address. */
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

/* Makes the plan and the layout, in place of any earlier ones. Any fault of theirs gives RANKRUN_E_INVALID. */
rankrun_status setup_plan(setup *self, const checkpoint *model, faults *found);

/* If the model's path now names other contents, lays those out and sets `*changed`. A model that is no longer there
 * is no change. After a fault the old layout stands. */
rankrun_status setup_refresh_model(setup *self, bool *changed, faults *found);

/* Frees the model's headers and table, for when no load can follow. */
void setup_forget_model(setup *self);

void setup_free(setup *self);
