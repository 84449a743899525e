/* The parts that the supervisor is made of. Only supervisor.c sees them all: each part has pointers to those it uses.
 */
#pragma once

#include "load/setup.h"
#include "supervision/controller.h"
#include "supervision/guardian.h"
#include "supervision/inspector.h"
#include "supervision/orphans.h"
#include "supervision/reaper.h"

/* Each uses only those above it. It points into itself, so it stays at one address. */
typedef struct {
    loop loop;
    lifecycle life;
    output *output;
    attempt attempt;
    store bundles;
    publications published;
    keeper keeper;
    gpu_owner gpu;
    server server;
    loading loading;
    spawner spawner;
    rank_table ranks;
    controller controller;
    template_process template;
    reaper reaper;
    orphans orphans;
    inspector inspector;
} supervisor_parts;

/* Start from {0}. Gives each part what it uses, and opens nothing. With `has_rendezvous`, another supervisor may follow
 * this one. */
void parts_wire(supervisor_parts *self, setup *prepared, const guardian_link *guardian, bool has_rendezvous);

/* The caller opens `loop` first, and in the end closes `output`. Call parts_close() in every case. */
rankrun_status parts_open(supervisor_parts *self, setup *prepared);
void parts_close(supervisor_parts *self);
