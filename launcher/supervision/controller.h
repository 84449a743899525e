/* The link to a controller: a program that started the launcher and watches each rank itself, as rankrun.spawn does.
 *
 * It is private to one release. CONTROLLER_VARIABLE lists inherited stream sockets: one for commands, and then one for
 * each rank. On the first, the launcher sends every rank's pid once the start is over, with 0 for a rank that did not
 * start. On a rank's, it sends the wait status. All numbers are int32_t. Only the first attempt is reported.
 *
 * A rank's failure does not stop the others until the controller says so. */
#pragma once

#include "io/loop.h"
#include "load/setup.h"
#include "report/outcome.h"
#include "supervision/lifecycle.h"

#define CONTROLLER_VARIABLE "RANKRUN_CONTROLLER"

typedef enum {
    COMMAND_SIGNAL,  /* sends signal `value` to `rank`, if it is running */
    COMMAND_RELEASE, /* lets a failure stop the job; `value` is the grace in ms, or -1 to keep it */
    COMMAND_STOP     /* stops the job as SIGTERM does; `value` is as above */
} controller_command_kind;

typedef struct {
    int32_t kind;
    int32_t rank;
    int32_t value;
} controller_command;

/* All zeros if the job has no controller. */
typedef struct {
    loop *loop;
    setup *job;
    lifecycle *life;
    const rank_outcome *ranks;
    watch commands;
    int *exit_fds; /* each is closed once its rank's status is sent */
    bool has_sent_pids;
    bool is_holding;
    bool is_stop_due;  /* the order to send SIGTERM was held back */
    bool is_timer_due; /* the grace starts now */
} controller;

/* Takes over the sockets, if there are any, and hides the variable from the ranks. The arguments must outlive it. */
rankrun_status controller_open(controller *self, loop *events, setup *job, lifecycle *life, const rank_outcome *ranks);
void controller_close(controller *self);

/* The orders to carry out now, given the lifecycle's new ones. */
lifecycle_orders controller_filter(controller *self, lifecycle_orders orders);

/* Sends what has changed in the ranks since the last call. */
void controller_report(controller *self, bool is_starting);
