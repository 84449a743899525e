/* The command line and the environment of the torchrun that holds a job's rendezvous. Pure. */
#pragma once

#include "launcher_api/base.h"
#include "plan/launch.h"

enum {
    TORCHRUN_MAX_WORDS = 20
};

/* Start from {0}. */
typedef struct {
    char *argv[TORCHRUN_MAX_WORDS + 1];
    size_t argc;
    const char *text; /* for people: "torchrun --nnodes=..." */
    env_list env;     /* settled */
    arena memory;
    bool out_of_memory;
} torchrun_command;

/* torchrun runs under `python`, and starts `worker`: a program and a few arguments, ending in NULL. Call
 * torchrun_command_free() in every case. */
rankrun_status torchrun_command_make(const config *settings, const cluster *place, const char *python,
                                     const char *const *worker, char *const *envp, torchrun_command *result);
void torchrun_command_free(torchrun_command *self);
