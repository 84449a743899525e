/* The public calls that use a job or a bundle, as a table through which one copy of the library serves the others. */
#pragma once

#include "base/wait.h"
#include "format/checkpoint.h"
#include "memory/backend.h"
#include "rankrun.h"

/* Forks the template into its ranks in a language binding's own way. Returns NULL in each, or why it could not. */
typedef const char *(*fork_function)(void);

/* For language bindings, and not exported. Claims `value` for this rank in a round, which counts up from 1. Then waits,
 * for at most `timeout_ms`, for the node's other ranks to do so. `*other_rank` is a rank that claims another value in
 * that round, or -1. */
__attribute__((visibility("hidden"))) rankrun_status rankrun_compare(rankrun_job *job, uint32_t round, uint32_t value,
                                                                     int timeout_ms, int *other_rank);

/* A group of tensors where it lies in a segment. With that, any process can attach the group; it needs no job. */
typedef struct {
    segment lent;
    uint64_t offset_bytes;
    uint64_t size_bytes;
    rankrun_policy policy;
} loan;

/* For language bindings too. Finds the shared or readonly group that `address` lies in, if its bundle has kept the
 * segment, and returns where the group starts; otherwise NULL. The descriptor stays that bundle's. */
__attribute__((visibility("hidden"))) void *rankrun_lend(const void *address, loan *result);

/* Attaches a loan as a bundle whose one tensor of bytes is LOAN_TENSOR. It does not take the descriptor. Any loan may
 * be taken as RANKRUN_COW; of a shared one, the lender must then write nothing while that descriptor is open or mapped.
 */
__attribute__((visibility("hidden"))) rankrun_status rankrun_borrow(const loan *from, rankrun_bundle **bundle);

#define LOAN_TENSOR "bytes"

/* The same for the loan of a whole bundle that was created from these specs, whose tensors the result has too. */
__attribute__((visibility("hidden"))) rankrun_status rankrun_borrow_specs(const loan *from, const rankrun_spec *specs,
                                                                          size_t count, rankrun_bundle **bundle);

/* For language bindings: if that address is in a readonly tensor, tells the launcher that this process wrote to it. */
__attribute__((visibility("hidden"))) bool rankrun_report_write(const void *address);

/* Tensors to keep, where they lie. One whose spec has no data is not in host memory as it is to be stored: for that,
 * `fetch` is called with the spec's index. */
typedef struct {
    const rankrun_spec *specs;
    size_t count;
    rankrun_status (*fetch)(void *context, size_t index, void *to, size_t size_bytes);
    void *context;
} state_source;

/* For language bindings: rankrun_keep(), for tensors that are in no bundle. */
__attribute__((visibility("hidden"))) rankrun_status
rankrun_keep_specs(rankrun_job *job, int64_t step, const state_source *common, const state_source *own);

/* Each public call rankrun_NAME(), and the function that implements it in this copy. The order is that of api_table, so
 * a new call goes at the end. It also needs a function in api.c. The copy that serves may be from an older release, so
 * for a call that was added later, that function must first check that it SERVES it. */
#define API_CALLS(CALL)                                                                                                \
    CALL(init, job_init)                                                                                               \
    CALL(finalize, job_finalize)                                                                                       \
    CALL(rank, job_rank)                                                                                               \
    CALL(world_size, job_world_size)                                                                                   \
    CALL(local_rank, job_local_rank)                                                                                   \
    CALL(local_size, job_local_size)                                                                                   \
    CALL(restart_count, job_restart_count)                                                                             \
    CALL(model, job_model)                                                                                             \
    CALL(bundle_count, bundle_count)                                                                                   \
    CALL(bundle_at, bundle_at)                                                                                         \
    CALL(bundle_find, bundle_find)                                                                                     \
    CALL(bundle_release, bundle_release)                                                                               \
    CALL(bundle_create, bundle_create)                                                                                 \
    CALL(bundle_load, bundle_load)                                                                                     \
    CALL(bundle_save, bundle_save)                                                                                     \
    CALL(send, job_send)                                                                                               \
    CALL(recv, job_recv)                                                                                               \
    CALL(bundle_sender, bundle_sender)                                                                                 \
    CALL(barrier, job_barrier)                                                                                         \
    CALL(broadcast, job_broadcast)                                                                                     \
    CALL(allreduce, job_allreduce)                                                                                     \
    CALL(publish, job_publish)                                                                                         \
    CALL(lookup, job_lookup)                                                                                           \
    CALL(compare, job_compare)                                                                                         \
    CALL(lend, sharing_lend)                                                                                           \
    CALL(borrow, bundle_borrow)                                                                                        \
    CALL(heartbeat, job_heartbeat)                                                                                     \
    CALL(keep, job_keep)                                                                                               \
    CALL(keep_specs, job_keep_specs)                                                                                   \
    CALL(restore, job_restore)                                                                                         \
    CALL(borrow_specs, bundle_borrow_specs)                                                                            \
    CALL(report_write, guard_report_write)

#define API_DECLARATION(name, implementation) __typeof__(rankrun_##name)(implementation);
API_CALLS(API_DECLARATION)
void job_set_fork(fork_function fork_ranks);

/* Copies from different releases share it, so the types in it never change, and it may only grow at its end. */
typedef struct api_table {
    const struct api_table *self;
    size_t size_bytes;
    __typeof__(wait_set_interrupt) *set_interrupt;
    void (*set_fork)(fork_function fork_ranks);
    __typeof__(rankrun_last_error) *last_error;
#define API_FIELD(name, implementation) __typeof__(rankrun_##name) *(name);
    API_CALLS(API_FIELD)
} api_table;

extern const api_table api_of_this_copy;

/* For language bindings, which must reach the copy that does the work. */
void api_set_interrupt(bool (*should_stop)(void *context), void *context);
void api_set_fork(fork_function fork_ranks);

/* rankrun_bundle_load(), for a caller that has already opened `path` as `file`. */
rankrun_status api_read_bundle(const char *path, const checkpoint *file, rankrun_policy policy, int device,
                               rankrun_bundle **bundle);
