/* The host's memory back end: segments are memfds, and page protection enforces the policies. */
#include "memory/host.h"

#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/forks.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"

#define SEGMENT_NAME "rankrun-tensors"

/* As mmap(), but the address is congruent to the offset modulo a huge page, which lets the kernel map huge pages
 * whole. Returns NULL on failure. */
static char *map_aligned(uint64_t size_bytes, int protection, int flags, int fd, uint64_t offset_bytes)
{
    if (size_bytes < HUGE_PAGE_BYTES) {
        char *base = mmap(NULL, size_bytes, protection, flags, fd, (off_t)offset_bytes);
        return base == MAP_FAILED ? NULL : base;
    }
    uint64_t used_bytes = size_round_up(size_bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    char *room =
        mmap(NULL, used_bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    uint64_t lead_bytes = (offset_bytes - (uintptr_t)room) % HUGE_PAGE_BYTES;
    char *base = mmap(room + lead_bytes, used_bytes, protection, flags | MAP_FIXED, fd, (off_t)offset_bytes);
    if (base == MAP_FAILED) {
        munmap(room, used_bytes + HUGE_PAGE_BYTES);
        return NULL;
    }
    if (lead_bytes > 0)
        munmap(room, lead_bytes);
    munmap(base + used_bytes, HUGE_PAGE_BYTES - lead_bytes);
    return base;
}

/* A child that inherited the writable mapping would keep the memfd from being sealed, so no fork may come between the
 * two calls. */
static char *map_for_filling(int fd, uint64_t size_bytes)
{
    process_lock();
    char *base = map_aligned(size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base)
        madvise(base, size_bytes, MADV_DONTFORK);
    process_unlock();
    return base;
}

rankrun_status host_draft_open(uint64_t size_bytes, bool is_shareable, host_draft *result)
{
    *result = (host_draft){.size_bytes = size_bytes, .fd = -1};
    if (is_shareable) {
        result->fd = io_memfd(SEGMENT_NAME, size_bytes);
        result->base = result->fd >= 0 ? map_for_filling(result->fd, size_bytes) : NULL;
    } else {
        result->base = map_aligned(size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (result->base && size_bytes >= HUGE_PAGE_BYTES)
            madvise(result->base, size_bytes, MADV_HUGEPAGE);
    }
    if (result->base)
        return RANKRUN_OK;
    fd_close(&result->fd);
    return error_system("cannot get %s of memory for tensors", text_bytes(size_bytes).text);
}

rankrun_status host_draft_map(int fd, uint64_t size_bytes, host_draft *result)
{
    *result = (host_draft){map_for_filling(fd, size_bytes), size_bytes, .fd = -1};
    return result->base ? RANKRUN_OK : error_system("cannot map %s of memory", text_bytes(size_bytes).text);
}

rankrun_status host_draft_publish(host_draft *self, rankrun_policy policy, segment *result)
{
    if (self->base)
        munmap(self->base, self->size_bytes);
    self->base = NULL;
    bool is_live = policy == RANKRUN_SHARED;
    if (!is_live && !io_seal(self->fd))
        return error_system("cannot seal the tensors against writes");
    *result = (segment){fd_take(&self->fd), {.size_bytes = self->size_bytes, .kind = SEGMENT_HOST, .is_live = is_live}};
    return RANKRUN_OK;
}

region host_draft_keep(host_draft *self)
{
    region kept = {.base = self->base, .size_bytes = self->size_bytes};
    self->base = NULL;
    return kept;
}

void host_draft_close(host_draft *self)
{
    if (self->base)
        munmap(self->base, self->size_bytes);
    self->base = NULL;
    fd_close(&self->fd);
}

static rankrun_status draft_from(const contents *source, bool is_shareable, host_draft *draft)
{
    rankrun_status status = host_draft_open(source->size_bytes, is_shareable, draft);
    return status == RANKRUN_OK ? host_draft_fill(draft, source) : status;
}

static rankrun_status host_identify(int ordinal, device_id *device)
{
    (void)ordinal;
    *device = (device_id){0};
    return RANKRUN_OK;
}

static rankrun_status host_locate(const device_id *device, int *ordinal)
{
    (void)device;
    *ordinal = RANKRUN_CPU;
    return RANKRUN_OK;
}

/* Less than a huge page is quicker to write than to map: its pages need no zeroing first, and no page tables. */
static bool is_quicker_written(const contents *source)
{
    bool is_all_in_memory = source->size_bytes < HUGE_PAGE_BYTES && !source->progress;
    for (size_t i = 0; is_all_in_memory && i < source->piece_count; i++)
        is_all_in_memory = source->pieces[i].memory != NULL;
    return is_all_in_memory;
}

static rankrun_status publish_by_writing(const contents *source, rankrun_policy policy, segment *result)
{
    scoped(host_draft_close)
        host_draft draft = {.size_bytes = source->size_bytes, .fd = io_memfd(SEGMENT_NAME, source->size_bytes)};
    if (draft.fd < 0 || !host_write_pieces(draft.fd, source))
        return error_system("cannot get %s of memory for tensors", text_bytes(source->size_bytes).text);
    return host_draft_publish(&draft, policy, result);
}

static rankrun_status host_publish(const contents *source, rankrun_policy policy, const device_id *device,
                                   segment *result)
{
    (void)device;
    if (is_quicker_written(source))
        return publish_by_writing(source, policy, result);
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = draft_from(source, true, &draft);
    return status == RANKRUN_OK ? host_draft_publish(&draft, policy, result) : status;
}

static rankrun_status host_allocate(const contents *source, const device_id *device, region *result)
{
    (void)device;
    scoped(host_draft_close) host_draft draft;
    rankrun_status status = draft_from(source, false, &draft);
    if (status == RANKRUN_OK)
        *result = host_draft_keep(&draft);
    return status;
}

static rankrun_status host_attach(const segment *from, uint64_t offset_bytes, uint64_t size_bytes,
                                  rankrun_policy policy, const device_id *device, region *result)
{
    bool is_shared = policy == RANKRUN_SHARED;
    bool is_leased = from->info.kind == SEGMENT_HOST_LEASED;
    if ((from->info.kind != SEGMENT_HOST && !is_leased) ||
        !io_memfd_is_sound(from->fd, from->info.size_bytes, !is_shared && !is_leased))
        return error_set(RANKRUN_E_INVALID, "the tensors arrived in memory that is not sealed as it should be");
    if (policy == RANKRUN_CLONE) {
        piece whole = {.size_bytes = size_bytes, .file_fd = from->fd, .file_offset_bytes = offset_bytes};
        return host_allocate(&(contents){.size_bytes = size_bytes, .pieces = &whole, .piece_count = 1}, device, result);
    }
    /* Readonly is private too: older kernels refuse any shared mapping of a sealed memfd. */
    int protection = policy == RANKRUN_READONLY ? PROT_READ : PROT_READ | PROT_WRITE;
    int flags = is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
    char *base = map_aligned(size_bytes, protection, flags, from->fd, offset_bytes);
    if (!base && errno == ENOMEM)
        return error_set(RANKRUN_E_LIMIT, "cannot map %s of tensors: %s; raise \"ulimit -v\", or vm.max_map_count",
                         text_bytes(size_bytes).text, strerror(ENOMEM));
    if (!base)
        return error_system("cannot map %s of tensors", text_bytes(size_bytes).text);
    *result = (region){.base = base, .size_bytes = size_bytes};
    return RANKRUN_OK;
}

static rankrun_status host_read(void *to, const void *from, size_t size_bytes)
{
    memcpy(to, from, size_bytes);
    return RANKRUN_OK;
}

static void host_detach(region *self)
{
    munmap(self->base, self->size_bytes);
    *self = (region){0};
}

const backend host_backend = {
    .identify = host_identify,
    .locate = host_locate,
    .publish = host_publish,
    .attach = host_attach,
    .allocate = host_allocate,
    .read = host_read,
    .detach = host_detach,
};
