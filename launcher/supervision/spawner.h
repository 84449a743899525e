/* Gives a rank or a template its socket, streams and variables, and executes the job's command with them. */
#pragma once

#include "launcher_api/ipc.h"
#include "output/output.h"
#include "process/caller.h"
#include "server/server.h"
#include "supervision/attempt.h"

typedef struct {
    /* Set these, and then call spawner_open(). */
    const launch *command;
    const caller_state *caller;
    bool may_read_stdin;
    attempt *attempt;
    server *server;
    output *output;

    int null_fd;
    int link_fd; /* each child finds its socket under this number, which is low however many ranks there are */
} spawner;

/* What one child is started with. */
typedef struct {
    int socket_fd;
    int streams[3]; /* stdin is borrowed */
    env_list env;   /* over the launch's common one */
} child_inputs;

rankrun_status spawner_open(spawner *self);

/* Only stdin is filled in: the launcher's own if the child wants it and may have it, else /dev/null. */
child_inputs spawner_new_inputs(const spawner *self, bool wants_stdin);

/* Connects the rank to the server and to the output. Close `inputs` in every case. */
rankrun_status spawner_rank_inputs(const spawner *self, int local_rank, child_inputs *inputs);

void child_inputs_close(child_inputs *self);

/* Executes the command. Returns 0, or else sets the error and returns the job's exit status. */
int spawner_run(const spawner *self, link_role role, int local_rank, child_inputs *inputs, pid_t *pid);
