/* Makes each segment from the snapshot if that is there, and otherwise from the model's files. The devices are
 * filled in parallel. */
#include "load/loader.h"

#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "launcher_api/ipc.h"
#include "launcher_api/tensors.h"
#include "process/gpu_owner.h"

enum {
    PROGRESS_STEP_BYTES = 32 << 20
};

typedef struct {
    const checkpoint *model;
    const layout *layout;
    int snapshot_fd; /* of one that was made before the threads started, or -1 */
    int socket_fd;
    atomic_int next_ordinal;
    _Atomic uint64_t done_bytes;
} loader;

/* One thread's work: the segments on one device. */
typedef struct {
    loader *loader;
    int snapshot_fd;
    const id_mask *nodes; /* of the segment that is being made */
} worker;

static void count_progress(uint64_t more_bytes, void *context)
{
    loader *self = ((worker *)context)->loader;
    message_head report = message_head_of(MESSAGE_PROGRESS, 0);
    report.serial = atomic_fetch_add(&self->done_bytes, more_bytes) + more_bytes;
    if (report.serial % PROGRESS_STEP_BYTES < more_bytes)
        socket_send(self->socket_fd, &report, sizeof report, NULL, MSG_DONTWAIT);
}

/* A refusal needs no warning here: the ranks meet the same one, and theirs is reported. */
static void interleave(void *base, uint64_t size_bytes, void *context)
{
    binding_interleave(base, size_bytes, ((worker *)context)->nodes);
}

/* Says where each of a segment's groups comes from: a piece of the snapshot if that has it, and otherwise the files, to
 * be read to its place in `group_offsets`. Returns the number of pieces. */
static size_t find_sources(const worker *self, int index, piece *pieces, uint64_t *group_offsets)
{
    const layout *planned = self->loader->layout;
    const layout_segment *target = &planned->segments[index];
    for (size_t group = 0; group < planned->group_count; group++)
        group_offsets[group] = GROUP_ABSENT;
    size_t count = 0;
    for (size_t i = 0; i < target->member_count; i++) {
        layout_member member = target->members[i];
        const layout_group *group = &planned->groups[member.group];
        if (self->snapshot_fd < 0 || !group->in_snapshot)
            group_offsets[member.group] = member.offset_bytes;
        else
            pieces[count++] = (piece){member.offset_bytes, planned->table.group_bytes[member.group], NULL,
                                      group->snapshot_offset_bytes, self->snapshot_fd};
    }
    return count;
}

static rankrun_status make_segment(worker *self, int index, segment *made)
{
    const layout *planned = self->loader->layout;
    const layout_segment *target = &planned->segments[index];
    piece *pieces = calloc(target->member_count, sizeof *pieces);
    uint64_t *group_offsets = calloc(planned->group_count, sizeof *group_offsets);
    rankrun_status status = pieces && group_offsets ? RANKRUN_OK : error_no_memory();
    if (status == RANKRUN_OK) {
        self->nodes = &target->nodes;
        load_source source = {
            .contents = {target->size_bytes, pieces, find_sources(self, index, pieces, group_offsets), count_progress,
                         self},
            .files = target->ordinal == RANKRUN_CPU || planned->streams_files ? self->loader->model : NULL,
            .table = &planned->table,
            .group_offsets = group_offsets,
            .place_pages = interleave,
        };
        status = load_segment(&source, target->policy, &target->device, made);
    }
    free(group_offsets);
    free(pieces);
    return status;
}

static rankrun_status send_segment(const loader *self, int index, const segment *made)
{
    segment_message report = {message_head_of(MESSAGE_SEGMENT, index), made->info};
    in_flight_wait wait = {0};
    while (!socket_send(self->socket_fd, &report, sizeof report, &(fd_list){{made->fd}, 1}, 0)) {
        if (errno != ETOOMANYREFS)
            return error_system("cannot hand the model over");
        if (in_flight_should_report(&wait))
            say(SAY_ERROR, "waiting to hand the model over: " IN_FLIGHT_ADVICE);
        rankrun_status status = in_flight_sleep(&wait, NO_DEADLINE);
        if (status != RANKRUN_OK)
            return status;
    }
    return RANKRUN_OK;
}

static rankrun_status deliver(worker *self, int index)
{
    const layout *planned = self->loader->layout;
    int part = index - planned->files_segment;
    segment made;
    rankrun_status status = part >= 0 && part < planned->files_segment_count
                                ? checkpoint_export(self->loader->model, (size_t)part, &made)
                                : make_segment(self, index, &made);
    if (status != RANKRUN_OK)
        return status;
    status = send_segment(self->loader, index, &made);
    if (index == planned->snapshot_segment)
        self->snapshot_fd = made.fd;
    else
        close(made.fd);
    return status;
}

static rankrun_status deliver_to_device(loader *self, int ordinal)
{
    const layout *planned = self->layout;
    worker own = {self, self->snapshot_fd, NULL};
    int snapshot = planned->snapshot_segment;
    bool makes_snapshot = ordinal == RANKRUN_CPU && snapshot != LAYOUT_NO_SEGMENT && own.snapshot_fd < 0;
    rankrun_status status = makes_snapshot ? deliver(&own, snapshot) : RANKRUN_OK;
    for (int index = 0; status == RANKRUN_OK && index < (int)planned->segment_count; index++) {
        if (index != snapshot && planned->segments[index].ordinal == ordinal)
            status = deliver(&own, index);
    }
    return status;
}

static rankrun_status deliver_to_devices(void *context)
{
    loader *self = context;
    rankrun_status status = RANKRUN_OK;
    for (int ordinal; status == RANKRUN_OK && (ordinal = self->next_ordinal++) < self->layout->plan->gpu_count;)
        status = deliver_to_device(self, ordinal);
    return status;
}

int loader_run(const checkpoint *model, const layout *memory, segment snapshot, int socket_fd, int allocator_fd)
{
    loader self = {model, memory, snapshot.fd, socket_fd, RANKRUN_CPU, 0};
    gpu_owner_use(&allocator_fd);
    rankrun_status status = RANKRUN_OK;
    if (!memory->streams_files && memory->snapshot_segment != LAYOUT_NO_SEGMENT && snapshot.fd < 0) {
        worker first = {&self, -1, NULL};
        status = deliver(&first, memory->snapshot_segment);
        self.snapshot_fd = first.snapshot_fd;
    }
    if (status == RANKRUN_OK)
        status = parallel_run(1 + (size_t)__builtin_popcountll(memory->owned_gpus), deliver_to_devices, &self);
    if (status == RANKRUN_OK)
        return EXIT_SUCCESS;
    error_message failure = protocol_error(status);
    socket_send(socket_fd, &failure, sizeof failure, NULL, 0);
    return EXIT_LAUNCHER_FAILED;
}

bool loader_can_adopt(const checkpoint *source, const layout *memory)
{
    if (source->bundle_fd == 0 || memory->snapshot_segment == LAYOUT_NO_SEGMENT)
        return false;
    const layout_segment *snapshot = &memory->segments[memory->snapshot_segment];
    for (size_t i = 0; i < source->tensor_count; i++) {
        bool is_in_snapshot = memory->groups[memory->table.entries[i].group].in_snapshot;
        if (source->tensors[i].nbytes > 0 &&
            (!is_in_snapshot || source->places[i].offset_bytes != layout_snapshot_offset(memory, i)))
            return false;
    }
    /* Pages that are to be spread over NUMA nodes have to be new ones. */
    return mask_count(&snapshot->nodes) == 0 && io_memfd_is_sound(source->bundle_fd, snapshot->size_bytes, true);
}
