/* Starts the loader, and stores what it sends. load/loader.c is the other side. */
#include "supervision/loading.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "load/loader.h"
#include "load/model.h"
#include "process/child.h"

/* Ends the load, and tells the ranks. After a failure, this thread's last error says why. */
static void finish(loading *self, rankrun_status status)
{
    const control_block *shared = &self->attempt->shared;
    loop_drop(self->loop, &self->socket);
    output_progress_end(self->output);
    self->entry = NULL;
    if (self->publication)
        publication_end_load(memory_take(&self->publication), status);
    else
        atomic_store(&shared->header->model, status == RANKRUN_OK ? MODEL_READY : MODEL_FAILED);
    control_block_announce_publication(shared);
}

/* The job cannot go on without its model. What to do without a published bundle is for the ranks to decide. */
static void fail(loading *self, rankrun_status status)
{
    error_prefix("cannot load %s", self->publication ? text_quote(self->publication->name).text : "the model");
    if (!self->publication)
        lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
    finish(self, status);
}

static rankrun_status put_segment(store_entry *stored, message *received)
{
    const segment_message *body = (const segment_message *)received->head;
    if (received->size_bytes != sizeof *body)
        return protocol_mismatch();
    segment loaded = {.info = body->info};
    rankrun_status status = message_take_fd(received, &loaded.fd);
    return status == RANKRUN_OK ? store_put(stored, (size_t)body->head.value, loaded) : status;
}

static void read_messages(loading *self)
{
    while (self->socket.fd >= 0) {
        scoped(message_close) message received;
        rankrun_status status = message_take(self->socket.fd, MSG_DONTWAIT, &received);
        if (status == RANKRUN_E_PEER_GONE) /* its exit will tell why */
            loop_drop(self->loop, &self->socket);
        if (status == RANKRUN_E_PEER_GONE || (status == RANKRUN_OK && !received.head))
            return;
        self->heard_ns = clock_now_ns();
        if (status == RANKRUN_OK && received.head->kind == MESSAGE_PROGRESS)
            output_progress(self->output, received.head->serial, self->total_bytes);
        else if (status == RANKRUN_OK && received.head->kind == MESSAGE_SEGMENT)
            status = put_segment(self->entry, &received);
        else if (status == RANKRUN_OK)
            status = protocol_take_error(received.head, received.size_bytes);

        if (status != RANKRUN_OK) {
            fail(self, status);
        } else if (store_is_whole(self->entry)) {
            finish(self, RANKRUN_OK);
            if (self->total_bytes > 0)
                say(SAY_DETAIL, "loaded %s in %.0f ms", text_bytes(self->total_bytes).text,
                    (double)(clock_now_ns() - self->started_ns) / NS_PER_MS);
        }
    }
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    read_messages(context);
}

static rankrun_status fork_loader(loading *self, const checkpoint *source, const layout *laid, segment snapshot)
{
    rankrun_status status = laid->owned_gpus != GPUS_NONE ? gpu_owner_start(self->gpu) : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot link to the loader");
    self->socket = (watch){.fd = ends[0], .ready = on_readable, .context = self};
    scoped_fd loader_end = ends[1];
    int kept[] = {loader_end, snapshot.fd, self->gpu->allocator_fd, source->bundle_fd};
    pid_t pid = child_fork(kept, COUNT_OF(kept));
    if (pid == 0)
        _exit(loader_run(source, laid, snapshot, loader_end, self->gpu->allocator_fd));
    if (pid < 0 || !loop_watch(self->loop, &self->socket, EPOLLIN))
        return error_system("cannot start the loader");
    self->pid = pid;
    output_progress(self->output, 0, self->total_bytes);
    return RANKRUN_OK;
}

/* Makes the source's memory the snapshot. The store closes its own descriptor at once if no rank is granted that,
 * so `*snapshot` has the source's. */
static rankrun_status adopt_snapshot(store_entry *entry, const checkpoint *source, const layout *laid,
                                     segment *snapshot)
{
    size_t index = (size_t)laid->snapshot_segment;
    *snapshot = (segment){source->bundle_fd, {.size_bytes = laid->segments[index].size_bytes, .kind = SEGMENT_HOST}};
    segment kept = {fcntl(snapshot->fd, F_DUPFD_CLOEXEC, 0), snapshot->info};
    return kept.fd >= 0 ? store_put(entry, index, kept) : error_system("cannot keep the bundle's memory");
}

static rankrun_status begin(loading *self, store_entry *entry, const checkpoint *source, const layout *laid)
{
    self->entry = entry;
    self->started_ns = clock_now_ns();
    segment snapshot = store_snapshot(entry);
    rankrun_status status = RANKRUN_OK;
    if (snapshot.fd < 0 && loader_can_adopt(source, laid))
        status = adopt_snapshot(entry, source, laid, &snapshot);
    if (status != RANKRUN_OK)
        return status;
    self->total_bytes = store_missing_bytes(entry);
    if (!store_is_whole(entry))
        return fork_loader(self, source, laid, snapshot);
    finish(self, RANKRUN_OK);
    return RANKRUN_OK;
}

rankrun_status loading_refresh(loading *self, const machine *host)
{
    static faults found;
    bool has_changed = false;
    rankrun_status status = model_refresh(self->model, self->layout, host, &has_changed, &found);
    const char *path = self->layout->plan->settings->model.value;
    if (found.count > 0) {
        faults_say(&found);
        return error_set(RANKRUN_E_INVALID, "cannot restart: %s has changed, and cannot be used as it is now",
                         text_quote(path).text);
    }
    if (has_changed) {
        say(SAY_NOTICE, "%s has changed, so this attempt starts from the newer checkpoint", text_quote(path).text);
        store_remove(self->bundles, STORE_MODEL);
    }
    return status;
}

rankrun_status loading_start(loading *self)
{
    if (!self->layout->has_model)
        return RANKRUN_OK;
    bool is_last = lifecycle_is_last_attempt(self->life);
    rankrun_status status = RANKRUN_OK;
    if (!store_find(self->bundles, STORE_MODEL))
        status = store_add(self->bundles, STORE_MODEL, self->layout, is_last ? STORE_FOR_ATTEMPT : STORE_FOR_JOB);
    if (status != RANKRUN_OK)
        return status;
    atomic_store(&self->attempt->shared.header->model, MODEL_LOADING);
    status = begin(self, store_find(self->bundles, STORE_MODEL), self->model, self->layout);
    if (is_last)
        model_forget(self->model, self->layout);
    return status;
}

void loading_continue(loading *self)
{
    for (publication *next; self->pid == 0 && (next = publications_take_unloaded(self->published));) {
        self->publication = next;
        rankrun_status status = begin(self, next->entry, &next->source, &next->layout);
        if (status != RANKRUN_OK)
            fail(self, status);
    }
}

static rankrun_status error_ending(void)
{
    return error_set(RANKRUN_E_PEER_GONE, "the job is ending, so the bundle was not loaded");
}

void loading_cancel(loading *self)
{
    if (self->entry)
        finish(self, error_ending());
}

void loading_note_exit(loading *self, int wait_status)
{
    pid_t pid = self->pid;
    self->pid = 0;
    read_messages(self);
    if (self->entry && self->life->phase >= PHASE_STOPPING) {
        finish(self, error_ending());
    } else if (self->entry) {
        bool lacked_memory = attempt_ran_out_of_memory(self->attempt, wait_status);
        fail(self,
             error_set(lacked_memory ? RANKRUN_E_LIMIT : RANKRUN_E_SYSTEM, "the loader (pid %d) %s%s", pid,
                       child_ending_text(wait_status).text, lacked_memory ? ": the kernel ran out of memory" : ""));
    }
}
