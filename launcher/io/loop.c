/* The launcher's one event loop, on epoll. */
#include "io/loop.h"

#include <limits.h>

#include "launcher_api/base.h"

rankrun_status loop_open(loop *self)
{
    *self = (loop){.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    return self->epoll_fd >= 0 ? RANKRUN_OK : error_system("cannot create the event loop");
}

void loop_close(loop *self)
{
    fd_close(&self->epoll_fd);
}

bool loop_watch(loop *self, watch *source, uint32_t events)
{
    if (events == source->events)
        return true;
    int operation = events == 0 ? EPOLL_CTL_DEL : source->events == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    struct epoll_event wanted = {.events = events, .data.ptr = source};
    if (epoll_ctl(self->epoll_fd, operation, source->fd, &wanted) < 0 && events != 0)
        return false;
    source->events = events;
    for (int i = 0; events == 0 && i < self->batch_count; i++) {
        if (self->batch[i].data.ptr == source)
            self->batch[i].data.ptr = NULL;
    }
    return true;
}

void loop_drop(loop *self, watch *source)
{
    loop_watch(self, source, 0);
    fd_close(&source->fd);
}

void loop_arm(loop *self, timer *alarm, int64_t deadline_ns)
{
    for (timer **link = &self->timers; alarm->is_armed && *link; link = &(*link)->next) {
        if (*link == alarm) {
            *link = alarm->next;
            break;
        }
    }
    alarm->is_armed = deadline_ns != NO_DEADLINE;
    if (!alarm->is_armed)
        return;
    timer **link = &self->timers;
    while (*link && (*link)->deadline_ns <= deadline_ns)
        link = &(*link)->next;
    alarm->deadline_ns = deadline_ns;
    alarm->next = *link;
    *link = alarm;
}

int loop_timeout_ms(int64_t deadline_ns)
{
    if (deadline_ns == NO_DEADLINE)
        return -1;
    int64_t left_ms = (deadline_ns - clock_now_ns() + NS_PER_MS - 1) / NS_PER_MS;
    return left_ms < 0 ? 0 : left_ms > INT_MAX ? INT_MAX : (int)left_ms;
}

void loop_turn(loop *self, bool may_sleep)
{
    int timeout_ms = may_sleep ? loop_timeout_ms(self->timers ? self->timers->deadline_ns : NO_DEADLINE) : 0;
    self->batch_count = epoll_wait(self->epoll_fd, self->batch, LOOP_BATCH, timeout_ms);
    for (int i = 0; i < self->batch_count; i++) {
        watch *source = self->batch[i].data.ptr;
        if (source)
            source->ready(source->context, self->batch[i].events);
    }
    self->batch_count = 0;

    int64_t now_ns = clock_now_ns();
    while (self->timers && self->timers->deadline_ns <= now_ns) {
        timer *due = self->timers;
        loop_arm(self, due, NO_DEADLINE);
        due->expired(due->context);
    }
}
