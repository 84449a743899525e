/* Checks the arguments of a collective, and says how two ranks' calls differ. */
#include "collectives/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "collectives/reduce.h"

_Static_assert(sizeof(call) == 24, "calls are compared as bytes, so they must have no padding");

static const char *const op_names[] = {
    [RANKRUN_SUM] = "sum", [RANKRUN_AVG] = "avg", [RANKRUN_MIN] = "min", [RANKRUN_MAX] = "max"};

static bool op_is_known(int32_t op)
{
    return op >= RANKRUN_SUM && op <= RANKRUN_MAX;
}

static uint16_t data_state_of(const void *data, size_t count, size_t alignment_bytes)
{
    if (count == 0)
        return DATA_USABLE;
    return !data ? DATA_NULL : ((uintptr_t)data & (alignment_bytes - 1)) != 0 ? DATA_MISALIGNED : DATA_USABLE;
}

call call_broadcast(const void *data, size_t nbytes, int root)
{
    return (call){.kind = CALL_BROADCAST, .count = nbytes, .root = root, .data = data_state_of(data, nbytes, 1)};
}

call call_allreduce(const void *data, size_t count, rankrun_dtype dtype, rankrun_op op)
{
    size_t element_bytes = reduction_supports(dtype) ? (size_t)rankrun_dtype_bits(dtype) / 8 : 1;
    return (call){.kind = CALL_ALLREDUCE,
                  .count = count,
                  .dtype = (int32_t)dtype,
                  .op = (int32_t)op,
                  .data = data_state_of(data, count, element_bytes)};
}

uint64_t call_size_bytes(const call *self)
{
    return self->count *
           (self->kind == CALL_ALLREDUCE ? (uint64_t)rankrun_dtype_bits((rankrun_dtype)self->dtype) / 8 : 1);
}

static const char *dtype_text(int32_t dtype)
{
    const char *name = rankrun_dtype_name((rankrun_dtype)dtype);
    return name ? name : "an unknown dtype";
}

static phrase call_text(const call *self)
{
    phrase result = {"barrier"};
    const char *data = self->data == DATA_NULL ? "NULL, " : self->data == DATA_MISALIGNED ? "misaligned data, " : "";
    if (self->kind == CALL_BROADCAST)
        snprintf(result.text, sizeof result.text, "broadcast(%s%" PRIu64 " bytes, root %d)", data, self->count,
                 self->root);
    if (self->kind == CALL_ALLREDUCE)
        snprintf(result.text, sizeof result.text, "allreduce(%scount %" PRIu64 ", %s, %s)", data, self->count,
                 dtype_text(self->dtype), op_is_known(self->op) ? op_names[self->op] : "an unknown op");
    return result;
}

rankrun_status call_check(const call *self, int world_size)
{
    uint64_t size_bytes = self->count;
    bool fits = true;
    if (self->kind == CALL_ALLREDUCE) {
        rankrun_dtype dtype = (rankrun_dtype)self->dtype;
        if (!reduction_supports(dtype))
            return error_set(RANKRUN_E_INVALID, "allreduce cannot take %s; use F32, F64, F16, BF16, I32 or I64",
                             dtype_text(self->dtype));
        if (!op_is_known(self->op))
            return error_set(RANKRUN_E_INVALID, "allreduce has no op %d; use RANKRUN_SUM, _AVG, _MIN or _MAX",
                             self->op);
        fits = size_multiply(self->count, (uint64_t)rankrun_dtype_bits(dtype) / 8, &size_bytes);
    }
    if (self->root < 0 || self->root >= world_size)
        return error_set(RANKRUN_E_INVALID, "broadcast's root is %d, but the job's ranks are 0 to %d", self->root,
                         world_size - 1);
    if (!fits || size_bytes > PTRDIFF_MAX)
        return error_set(RANKRUN_E_INVALID, "%s is larger than any memory; is the size negative?",
                         call_text(self).text);
    if (self->data != DATA_USABLE)
        return error_set(RANKRUN_E_INVALID, "%s needs the address of host memory%s", call_text(self).text,
                         self->data == DATA_MISALIGNED ? " that is aligned to the size of an element" : "");
    return RANKRUN_OK;
}

/* On the very same bytes, a broadcast, a minimum and a maximum are right: no rank's write changes another's result. */
bool call_conflicts(const call *self, shared_address a, shared_address b)
{
    if (a.inode == 0 || a.inode != b.inode)
        return false;
    uint64_t apart_bytes = size_max(a.offset_bytes, b.offset_bytes) - size_min(a.offset_bytes, b.offset_bytes);
    bool adds = self->kind == CALL_ALLREDUCE && (self->op == RANKRUN_SUM || self->op == RANKRUN_AVG);
    return apart_bytes < call_size_bytes(self) && (apart_bytes > 0 || adds);
}

void call_summary_add(call_summary *self, const call *seen, int rank)
{
    if (!self->mismatch && memcmp(&self->first, seen, sizeof *seen) != 0) {
        self->other = *seen;
        self->other_rank = rank;
        self->mismatch = MISMATCH_CALL;
    }
}

void call_summary_merge(call_summary *self, const call_summary *node)
{
    call_summary_add(self, &node->first, node->first_rank);
    if (node->mismatch == MISMATCH_CALL)
        call_summary_add(self, &node->other, node->other_rank);
    if (node->mismatch == MISMATCH_OVERLAP && !self->mismatch)
        *self = *node;
}

static const char *difference_of(const call *a, const call *b)
{
    if (a->kind != b->kind)
        return "collective to call";
    if (a->dtype != b->dtype)
        return "dtype";
    if (a->count != b->count)
        return a->kind == CALL_BROADCAST ? "size" : "count";
    if (a->op != b->op)
        return "op";
    return a->root != b->root ? "root" : "data";
}

rankrun_status call_summary_check(const call_summary *self, const call *own, int world_size)
{
    rankrun_status status = call_check(own, world_size);
    if (status != RANKRUN_OK || !self->mismatch)
        return status;
    if (self->mismatch == MISMATCH_OVERLAP)
        return error_set(RANKRUN_E_INVALID,
                         "ranks %d and %d passed the same shared memory to %s, and would overwrite each other's "
                         "values; pass a copy, or hold that tensor as cow or clone",
                         self->first_rank, self->other_rank, call_text(&self->first).text);
    return error_set(RANKRUN_E_INVALID,
                     "ranks disagree on the %s: rank %d called %s, but rank %d called %s; every rank must make the "
                     "same calls in the same order",
                     difference_of(&self->first, &self->other), self->first_rank, call_text(&self->first).text,
                     self->other_rank, call_text(&self->other).text);
}
