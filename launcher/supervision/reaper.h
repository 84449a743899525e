/* Collects the exits of the supervisor's children, and gives each to the part that started that child. */
#pragma once

#include "supervision/loading.h"
#include "supervision/template.h"

typedef struct {
    lifecycle *life;
    rank_table *ranks;
    template_process *template;
    loading *loading;
    gpu_owner *gpu;
    server *server;
    keeper *keeper;
    bool is_subreaper;
} reaper;

/* `first` is the child that is known to have ended first, or 0.
 *
 * With no subreaper, what the ranks leave behind can be found only by its process group. So there the ranks and the
 * template stay unreaped, which keeps their groups' ids from being reused, until orphans_sweep() finds those empty. */
void reaper_collect(const reaper *self, pid_t first);
