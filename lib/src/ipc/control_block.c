/* Creates and maps the control block, and marks ranks in it as gone. */
#include "ipc/control_block.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "ipc/protocol.h"

enum {
    CONTROL_BLOCK_MAGIC = 0x64427252 /* "RrBd" */
};

_Static_assert(QUEUE_LENGTH <= 16, "each queued bundle needs a spooled_bit() of its own");
_Static_assert(sizeof(rank_slot) == 64, "a program may be linked with a released library, which has this size");

static bool shape_is_sound(const node_shape *shape)
{
    return shape->local_size > 0 && shape->local_size <= NODE_MAX_RANKS && shape->node_count > 0 &&
           shape->node_count <= INT32_MAX / shape->local_size && shape->node_rank >= 0 &&
           shape->node_rank < shape->node_count && shape->rules_bytes < 64 * GIB && shape->collective_bytes < 64 * GIB;
}

/* The parts follow the header in this order. A new one goes last, where a released library does not look. Most of the
 * file is never touched, and so costs nothing. */
typedef struct {
    uint64_t slots, rules, queues, collective, activities, end;
} control_block_layout;

static control_block_layout layout_of(const node_shape *shape)
{
    uint64_t ranks = (uint64_t)shape->local_size;
    control_block_layout at = {.slots = sizeof(control_block_header)};
    at.rules = at.slots + ranks * sizeof(rank_slot);
    at.queues = size_round_up(at.rules + shape->rules_bytes, 64);
    at.collective = size_round_up(at.queues + ranks * ranks * sizeof(bundle_queue), (uint64_t)sysconf(_SC_PAGESIZE));
    at.activities = size_round_up(at.collective + shape->collective_bytes, 64);
    at.end = at.activities + ranks * sizeof(rank_activity);
    return at;
}

static rankrun_status map_control_block(int fd, const node_shape *shape, control_block *result)
{
    control_block_layout at = layout_of(shape);
    char *base = mmap(NULL, at.end, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return error_system("cannot map the job's shared state");
    *result = (control_block){
        .header = (control_block_header *)base,
        .size_bytes = at.end,
        .shape = *shape,
        .slots = (rank_slot *)(base + at.slots),
        .queues = (bundle_queue *)(base + at.queues),
        .rules = base + at.rules,
        .collective_area = base + at.collective,
        .activities = (rank_activity *)(base + at.activities),
    };
    return RANKRUN_OK;
}

uint64_t control_block_size_bytes(const node_shape *shape)
{
    return layout_of(shape).end;
}

rankrun_status control_block_create(const node_shape *shape, control_block *result, int *fd)
{
    if (!shape_is_sound(shape))
        return error_set(RANKRUN_E_LIMIT, "a job of %d nodes of %d ranks is too large", shape->node_count,
                         shape->local_size);
    scoped_fd created = io_memfd("rankrun-control", control_block_size_bytes(shape));
    if (created < 0)
        return error_system("cannot create the job's shared state");
    rankrun_status status = map_control_block(created, shape, result);
    if (status != RANKRUN_OK)
        return status;
    result->header->magic = CONTROL_BLOCK_MAGIC;
    result->header->version = PROTOCOL_VERSION;
    result->header->shape = *shape;
    *fd = fd_take(&created);
    return RANKRUN_OK;
}

rankrun_status control_block_open(int fd, control_block *result)
{
    control_block_header header;
    if (!io_read_at(fd, &header, sizeof header, 0))
        return error_system("cannot read the job's shared state");
    if (header.magic != CONTROL_BLOCK_MAGIC || header.version != PROTOCOL_VERSION)
        return protocol_mismatch();
    if (!shape_is_sound(&header.shape) || !io_memfd_is_sound(fd, layout_of(&header.shape).activities, false))
        return error_set(RANKRUN_E_INVALID, "the job's shared state is damaged");
    if (!io_memfd_is_sound(fd, layout_of(&header.shape).end, false)) /* an older launcher made it */
        return protocol_mismatch();
    return map_control_block(fd, &header.shape, result);
}

void control_block_close(control_block *self)
{
    if (self->header)
        munmap(self->header, self->size_bytes);
    *self = (control_block){0};
}

void control_block_depart(control_block *self, int local_rank, slot_state how)
{
    /* Even a rank that had finalised is announced again at its exit: it may have been killed half way through this. */
    atomic_store(&self->slots[local_rank].state, how);
    atomic_fetch_add(&self->header->departures, 1);
    futex_event_notify(&self->header->changes);
    futex_event_notify(&self->header->fetches);
    for (int peer = 0; peer < self->shape.local_size; peer++) {
        if (atomic_load(&self->slots[peer].state) == SLOT_JOINED)
            futex_event_notify(&self->slots[peer].mail);
    }
}

rankrun_status control_block_report_gone(control_block *self, int local_rank, int local_peer)
{
    uint32_t none = 0;
    atomic_compare_exchange_strong(&self->slots[local_rank].missed_peer, &none, (uint32_t)local_peer + 1);
    bool exited = atomic_load(&self->slots[local_peer].state) == SLOT_EXITED;
    return error_set(RANKRUN_E_PEER_GONE, "rank %d is gone: it has %s", control_block_global_rank(self, local_peer),
                     exited ? "exited" : "called rankrun_finalize()");
}

int control_block_find_gone(const control_block *self, int local_rank, int local_peer)
{
    if (local_peer != RANKRUN_ANY)
        return control_block_is_gone(self, local_peer) ? local_peer : -1;
    int gone = -1;
    for (int peer = self->shape.local_size - 1; peer >= 0; peer--) {
        if (peer == local_rank)
            continue;
        if (!control_block_is_gone(self, peer))
            return -1;
        gone = peer;
    }
    return gone;
}
