/* Looks inside the running job: for the endpoint's clients, at a stall, and before a stop that a timeout has caused.
 * One survey serves all who want stacks at the time. */
#pragma once

#include "inspect/service.h"
#include "supervision/stall.h"
#include "supervision/status.h"
#include "supervision/template.h"

typedef struct {
    /* Set these, and then call inspector_open(). */
    loop *loop;
    const endpoint *endpoint;
    const rank_table *ranks;
    const template_process *template;
    const loading *loading;

    service service;
    survey survey;
    stall_watch stall;
    cpu_sample *cpu_samples; /* for each rank */
    json_t *stacks;          /* this attempt's last, of a stall or a stop; or NULL */
    bool are_stacks_unsaid;  /* they are of a stop, and so belong in the attempt's report */
} inspector;

rankrun_status inspector_open(inspector *self);
void inspector_close(inspector *self);

void inspector_begin_attempt(inspector *self);

/* Starts a survey, unless one is running. If the lifecycle is waiting for one by its end, it is told. */
void inspector_take_stacks(inspector *self);
