/* Runs the supervisor's two helper processes: the loader, and the owner of GPU memory. */
#include <sys/socket.h>

#include "base/exit.h"
#include "base/scoped.h"
#include "io/say.h"
#include "load/loader.h"
#include "supervision/state.h"

static void announce_model(supervisor *self, model_state state)
{
    loop_drop(&self->loop, &self->loader_socket);
    output_progress_end(self->output);
    atomic_store(&self->control_block.header->model, state);
    futex_event_notify(&self->control_block.header->news);
}

static void fail_load(supervisor *self)
{
    error_prefix("cannot load the model");
    attempt_break(self, EXIT_LAUNCHER_FAILED);
    announce_model(self, MODEL_FAILED);
}

static rankrun_status store_segment(supervisor *self, message *news)
{
    const segment_message *received = (const segment_message *)news->head;
    segment loaded;
    if (news->size_bytes != sizeof *received || (size_t)received->head.value >= self->depot.segment_count)
        return protocol_mismatch();
    loaded.info = received->info;
    rankrun_status status = message_take_fd(news, &loaded.fd);
    if (status == RANKRUN_OK)
        depot_store(&self->depot, (size_t)received->head.value, loaded);
    return status;
}

static void read_loader(supervisor *self)
{
    while (self->loader_socket.fd >= 0) {
        scoped(message_close) message news;
        rankrun_status status = message_take(self->loader_socket.fd, MSG_DONTWAIT, &news);
        if (status == RANKRUN_E_PEER_GONE) /* its exit will tell why */
            loop_drop(&self->loop, &self->loader_socket);
        if (status == RANKRUN_E_PEER_GONE || (status == RANKRUN_OK && !news.head))
            return;
        if (status == RANKRUN_OK && news.head->kind == MESSAGE_PROGRESS)
            output_progress(self->output, news.head->serial, self->load_bytes);
        else if (status == RANKRUN_OK && news.head->kind == MESSAGE_SEGMENT)
            status = store_segment(self, &news);
        else if (status == RANKRUN_OK)
            status = protocol_take_error(news.head, news.size_bytes);

        if (status != RANKRUN_OK) {
            fail_load(self);
        } else if (self->depot.missing == 0) {
            announce_model(self, MODEL_READY);
            say(SAY_DETAIL, "loaded %s in %.0f ms", text_bytes(self->load_bytes).text,
                (double)(clock_now_ns() - self->started_ns) / NS_PER_MS);
        }
    }
}

static void on_loader_readable(void *context, uint32_t events)
{
    (void)events;
    read_loader(context);
}

static rankrun_status start_loader(supervisor *self)
{
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot link to the loader");
    self->loader_socket = (watch){.fd = ends[0], .ready = on_loader_readable, .context = self};
    scoped_fd loader_end = ends[1];
    segment snapshot = depot_snapshot(&self->depot);
    int kept[] = {loader_end, snapshot.fd, self->allocator_fd};
    pid_t pid = child_fork_helper(kept, COUNT_OF(kept));
    if (pid == 0)
        _exit(loader_run(&self->job->model, &self->job->layout, snapshot, loader_end, self->allocator_fd));
    if (pid < 0 || !loop_watch(&self->loop, &self->loader_socket, EPOLLIN))
        return error_system("cannot start the loader");
    self->loader_pid = pid;
    self->load_bytes = depot_missing_bytes(&self->depot);
    output_progress(self->output, 0, self->load_bytes);
    return RANKRUN_OK;
}

rankrun_status helpers_load(supervisor *self)
{
    if (!self->job->layout.has_model)
        return RANKRUN_OK;
    bool may_restart = self->life.attempt < self->life.max_restarts;
    depot_begin_attempt(&self->depot, may_restart);
    atomic_store(&self->control_block.header->model, self->depot.missing > 0 ? MODEL_LOADING : MODEL_READY);
    rankrun_status status =
        self->depot.missing > 0 && self->plan->gpu_count > 0 ? helpers_need_owner(self) : RANKRUN_OK;
    if (status == RANKRUN_OK && self->depot.missing > 0)
        status = start_loader(self);
    if (!may_restart)
        setup_forget_model(self->job);
    return status;
}

rankrun_status helpers_need_owner(supervisor *self)
{
    if (self->allocator_fd >= 0)
        return RANKRUN_OK;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot link to the GPU owner");
    scoped_fd clients_end = ends[0];
    scoped_fd owner_end = ends[1];
    pid_t pid = child_fork_helper(&owner_end, 1);
    if (pid == 0) {
        int exit_status = cuda_owner_serve(owner_end);
        if (exit_status != 0)
            say(SAY_ERROR, "the GPU owner failed: %s", rankrun_last_error());
        _exit(exit_status);
    }
    if (pid < 0)
        return error_system("cannot start the GPU owner");
    self->owner_pid = pid;
    self->allocator_fd = fd_take(&clients_end);
    return RANKRUN_OK;
}

void helpers_exited(supervisor *self, pid_t pid, int wait_status)
{
    bool is_needed = self->life.phase < PHASE_STOPPING;
    if (pid == self->loader_pid) {
        self->loader_pid = 0;
        read_loader(self);
        if (is_needed && atomic_load(&self->control_block.header->model) == MODEL_LOADING) {
            error_format("the loader (pid %d) %s%s", pid, child_ending_text(wait_status).text,
                         children_was_out_of_memory(self, wait_status) ? ": the kernel ran out of memory" : "");
            fail_load(self);
        }
    } else if (pid == self->owner_pid) {
        self->owner_pid = 0;
        if (is_needed) {
            error_format("the GPU owner (pid %d) %s, and the GPU memory that the ranks share went with it", pid,
                         child_ending_text(wait_status).text);
            attempt_break(self, EXIT_LAUNCHER_FAILED);
        }
    } else if (spool_holder_exited(&self->spool, pid) && wait_status != 0 && is_needed) {
        error_format("a process that held queued bundles (pid %d) %s, and they went with it", pid,
                     child_ending_text(wait_status).text);
        attempt_break(self, EXIT_LAUNCHER_FAILED);
    }
}

void helpers_dismiss(supervisor *self)
{
    if (self->loader_socket.fd >= 0)
        announce_model(self, MODEL_FAILED);
    fd_close(&self->allocator_fd);
}
