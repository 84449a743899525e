/* Starts the loader, and stores what it sends. load/loader.c is the other side. */
#include "supervision/loading.h"

#include <sys/socket.h>

#include "io/say.h"
#include "launcher_api/base.h"
#include "load/loader.h"
#include "load/model.h"
#include "process/child.h"

static void finish(loading *self, model_state state)
{
    loop_drop(self->loop, &self->socket);
    output_progress_end(self->output);
    atomic_store(&self->attempt->shared.header->model, state);
    futex_event_notify(&self->attempt->shared.header->changes);
}

static void fail(loading *self)
{
    error_prefix("cannot load the model");
    lifecycle_break(self->life, EXIT_LAUNCHER_FAILED);
    finish(self, MODEL_FAILED);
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
    store_entry *stored = store_find(self->bundles, STORE_MODEL);
    while (self->socket.fd >= 0) {
        scoped(message_close) message received;
        rankrun_status status = message_take(self->socket.fd, MSG_DONTWAIT, &received);
        if (status == RANKRUN_E_PEER_GONE) /* its exit will tell why */
            loop_drop(self->loop, &self->socket);
        if (status == RANKRUN_E_PEER_GONE || (status == RANKRUN_OK && !received.head))
            return;
        if (status == RANKRUN_OK && received.head->kind == MESSAGE_PROGRESS)
            output_progress(self->output, received.head->serial, self->total_bytes);
        else if (status == RANKRUN_OK && received.head->kind == MESSAGE_SEGMENT)
            status = put_segment(stored, &received);
        else if (status == RANKRUN_OK)
            status = protocol_take_error(received.head, received.size_bytes);

        if (status != RANKRUN_OK) {
            fail(self);
        } else if (store_missing_bytes(stored) == 0) {
            finish(self, MODEL_READY);
            say(SAY_DETAIL, "loaded %s in %.0f ms", text_bytes(self->total_bytes).text,
                (double)(clock_now_ns() - self->attempt->started_ns) / NS_PER_MS);
        }
    }
}

static void on_readable(void *context, uint32_t events)
{
    (void)events;
    read_messages(context);
}

static rankrun_status fork_loader(loading *self, segment snapshot)
{
    rankrun_status status = self->layout->plan->gpu_count > 0 ? gpu_owner_start(self->gpu) : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot link to the loader");
    self->socket = (watch){.fd = ends[0], .ready = on_readable, .context = self};
    scoped_fd loader_end = ends[1];
    int kept[] = {loader_end, snapshot.fd, self->gpu->allocator_fd, self->model->bundle_fd};
    pid_t pid = child_fork(kept, COUNT_OF(kept));
    if (pid == 0)
        _exit(loader_run(self->model, self->layout, snapshot, loader_end, self->gpu->allocator_fd));
    if (pid < 0 || !loop_watch(self->loop, &self->socket, EPOLLIN))
        return error_system("cannot start the loader");
    self->pid = pid;
    output_progress(self->output, 0, self->total_bytes);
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
    const store_entry *stored = store_find(self->bundles, STORE_MODEL);
    self->total_bytes = store_missing_bytes(stored);
    atomic_store(&self->attempt->shared.header->model, self->total_bytes > 0 ? MODEL_LOADING : MODEL_READY);
    if (self->total_bytes > 0)
        status = fork_loader(self, store_snapshot(stored));
    if (is_last)
        model_forget(self->model, self->layout);
    return status;
}

void loading_cancel(loading *self)
{
    if (self->socket.fd >= 0)
        finish(self, MODEL_FAILED);
}

void loading_note_exit(loading *self, int wait_status)
{
    pid_t pid = self->pid;
    bool is_needed = self->life->phase < PHASE_STOPPING;
    self->pid = 0;
    read_messages(self);
    if (is_needed && atomic_load(&self->attempt->shared.header->model) == MODEL_LOADING) {
        error_format("the loader (pid %d) %s%s", pid, child_ending_text(wait_status).text,
                     attempt_ran_out_of_memory(self->attempt, wait_status) ? ": the kernel ran out of memory" : "");
        fail(self);
    }
}
