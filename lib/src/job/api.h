/* The public calls that use a job or a bundle, as a table through which one copy of the library serves the others. */
#pragma once

#include "base/wait.h"
#include "format/checkpoint.h"
#include "rankrun.h"

/* Forks the template into its ranks in a language binding's own way. Returns NULL in each, or why it could not. */
typedef const char *(*fork_function)(void);

/* Copies from different releases share it, so it has only public types, and may only grow at its end. */
typedef struct api_table {
    const struct api_table *self;
    size_t size_bytes;
    __typeof__(wait_set_interrupt) *set_interrupt;
    void (*set_fork)(fork_function fork_ranks);
    __typeof__(rankrun_last_error) *last_error;
    __typeof__(rankrun_init) *init;
    __typeof__(rankrun_finalize) *finalize;
    __typeof__(rankrun_rank) *rank;
    __typeof__(rankrun_world_size) *world_size;
    __typeof__(rankrun_local_rank) *local_rank;
    __typeof__(rankrun_local_size) *local_size;
    __typeof__(rankrun_restart_count) *restart_count;
    __typeof__(rankrun_model) *model;
    __typeof__(rankrun_bundle_count) *bundle_count;
    __typeof__(rankrun_bundle_at) *bundle_at;
    __typeof__(rankrun_bundle_find) *bundle_find;
    __typeof__(rankrun_bundle_release) *bundle_release;
    __typeof__(rankrun_bundle_create) *bundle_create;
    __typeof__(rankrun_bundle_load) *bundle_load;
    __typeof__(rankrun_bundle_save) *bundle_save;
    __typeof__(rankrun_send) *send;
    __typeof__(rankrun_recv) *recv;
    __typeof__(rankrun_bundle_sender) *bundle_sender;
    __typeof__(rankrun_barrier) *barrier;
    __typeof__(rankrun_broadcast) *broadcast;
    __typeof__(rankrun_allreduce) *allreduce;
} api_table;

extern const api_table api_of_this_copy;

/* This copy's implementations. */
void job_set_fork(fork_function fork_ranks);
__typeof__(rankrun_init) job_init;
__typeof__(rankrun_finalize) job_finalize;
__typeof__(rankrun_rank) job_rank;
__typeof__(rankrun_world_size) job_world_size;
__typeof__(rankrun_local_rank) job_local_rank;
__typeof__(rankrun_local_size) job_local_size;
__typeof__(rankrun_restart_count) job_restart_count;
__typeof__(rankrun_model) job_model;
__typeof__(rankrun_bundle_count) bundle_count;
__typeof__(rankrun_bundle_at) bundle_at;
__typeof__(rankrun_bundle_find) bundle_find;
__typeof__(rankrun_bundle_release) bundle_release;
__typeof__(rankrun_bundle_create) bundle_create;
__typeof__(rankrun_bundle_load) bundle_load;
__typeof__(rankrun_bundle_save) bundle_save;
__typeof__(rankrun_send) job_send;
__typeof__(rankrun_recv) job_recv;
__typeof__(rankrun_bundle_sender) bundle_sender;
__typeof__(rankrun_barrier) job_barrier;
__typeof__(rankrun_broadcast) job_broadcast;
__typeof__(rankrun_allreduce) job_allreduce;

/* For language bindings, which must reach the copy that does the work. */
void api_set_interrupt(bool (*should_stop)(void *context), void *context);
void api_set_fork(fork_function fork_ranks);

/* rankrun_bundle_load(), for a caller that has already opened `path` as `file`. */
rankrun_status api_read_bundle(const char *path, const checkpoint *file, rankrun_policy policy, int device,
                               rankrun_bundle **bundle);
