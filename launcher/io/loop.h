/* The launcher's one event loop: descriptors and timers, each with a callback. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "rankrun.h"

/* A descriptor that the loop watches, level-triggered. Its owner keeps it at a fixed address meanwhile. */
typedef struct {
    int fd;
    void (*ready)(void *context, uint32_t events);
    void *context;
    uint32_t events; /* private to the loop: the events being watched, or 0 */
} watch;

/* A one-shot timer. Its owner keeps it at a fixed address while it is armed. */
typedef struct timer {
    void (*expired)(void *context);
    void *context;
    bool is_armed;       /* only the loop changes it */
    int64_t deadline_ns; /* private to the loop, as is `next` */
    struct timer *next;
} timer;

enum {
    LOOP_BATCH = 64
};

typedef struct {
    int epoll_fd;
    timer *timers;
    struct epoll_event batch[LOOP_BATCH];
    int batch_count;
} loop;

rankrun_status loop_open(loop *self);
void loop_close(loop *self);

/* Asks for EPOLLIN, EPOLLOUT or both; 0 stops watching, after which the watch may be freed, from any callback.
 * Returns false with errno set: EPERM for a regular file, which is always ready. */
bool loop_watch(loop *self, watch *source, uint32_t events);

/* Stops watching the descriptor, closes it and sets it to -1. One that is -1 already is ignored. */
void loop_drop(loop *self, watch *source);

/* Arms the timer or moves its deadline; NO_DEADLINE disarms it. */
void loop_arm(loop *self, timer *alarm, int64_t deadline_ns);

/* Runs the callbacks of what is ready. If nothing is and `may_sleep`, it first sleeps until something is. */
void loop_turn(loop *self, bool may_sleep);

/* The time left until a deadline, as poll() and epoll_wait() take it. */
int loop_timeout_ms(int64_t deadline_ns);
