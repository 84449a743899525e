/* The link to a controller: a program that started the launcher and watches each rank itself, as rankrun.spawn does.
 *
 * It is private to one release. CONTROLLER_VARIABLE lists inherited descriptors: a stream socket for commands, then one
 * for each rank, and then, if the job has a model, ";" and the table and the segment of a bundle.
 *
 * On the command socket the launcher first sends either the text of a refusal, and exits, or a NUL. Once it has tried
 * to start every rank, it sends their pids, with 0 for a rank that did not start. On a rank's socket it sends the wait
 * status. All numbers are int32_t. Only the first attempt is reported.
 *
 * A rank's failure does not stop the others until the controller says so. */
#pragma once

#include "io/loop.h"
#include "launcher_api/tensors.h"
#include "plan/launch.h"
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
    int rank_count;
    int64_t *grace_ms; /* the job's setting, which a command may change */
    lifecycle *life;
    const rank_outcome *ranks;
    watch commands;
    int *exit_fds; /* each is closed once its rank's status is sent */
    bool has_sent_pids;
    bool is_holding;   /* a rank's failure is not to stop the others yet */
    bool is_stop_due;  /* the order to send SIGTERM was held back */
    bool is_timer_due; /* the grace period is to start with the next orders */
} controller;

/* If there is a controller, sends it the launcher's messages in place of stderr, and opens its bundle as `*model`. */
rankrun_status controller_receive_job(checkpoint *model);

/* Tells the controller, if there is one, that the job was not refused. Messages go to stderr again. */
void controller_accept_job(void);

/* Takes over the sockets, if there are any, and hides the variable from the ranks. The arguments must outlive it. */
rankrun_status controller_open(controller *self, loop *events, launch *command, int64_t *grace_ms, lifecycle *life,
                               const rank_outcome *ranks);
void controller_close(controller *self);

/* Returns the orders to carry out: the lifecycle's, except that a stop after a rank's failure waits for a command. */
lifecycle_orders controller_filter(controller *self, lifecycle_orders orders);

/* Sends what has changed in the ranks since the last call. */
void controller_report(controller *self, bool is_starting);
