/* What the launcher and the library say to each other, over a rank's control socket and a template's. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

enum {
    PROTOCOL_VERSION = 2,
    QUEUE_LENGTH = 16, /* bundles that may wait between one pair of ranks */
    ERROR_TEXT_BYTES = 512
};

typedef enum {
    /* A rank asks, and the launcher answers at once with the same kind and value. Or it refuses, with the
     * kind of the request as the serial. */
    MESSAGE_MODEL = 1,     /* the answer is a manifest */
    MESSAGE_OUTBOX = 2,    /* value: a local rank. The answer has the socket that leads to its inbox */
    MESSAGE_ALLOCATOR = 3, /* the answer has the socket that leads to the GPU owner */
    MESSAGE_BUSY = 4,      /* it cannot pass a descriptor now. value: as in the request */
    MESSAGE_ERROR = 5,     /* value: a rankrun_status. Text follows */

    /* A rank tells. */
    MESSAGE_MODEL_TAKEN = 6,
    MESSAGE_FINALIZED = 7,
    MESSAGE_FAULT = 8,      /* a fault_message */
    MESSAGE_UNBOUND = 9,    /* value: the errno with which the system refused a forked rank's memory policy */
    MESSAGE_UNSTARTED = 20, /* value: the errno with which a forked rank's wait for MESSAGE_GO failed */
    MESSAGE_LIFELINE = 21,  /* a socket comes along, whose other end closes when the program ends */
    MESSAGE_SPOOL = 40,     /* a MESSAGE_BUNDLE for the spool, but its value is the receiver's local rank */
    MESSAGE_FETCH = 41,     /* value: the local rank whose next bundle it wants from the spool */
    MESSAGE_STALLED = 42,   /* it has waited long at the cap on descriptors in flight */

    /* The launcher tells a rank. */
    MESSAGE_INBOX = 10, /* its inbox comes along */
    MESSAGE_GO = 11,    /* a forked rank is now the supervisor's child, and may run. value: its NUMA node or -1 */

    /* One rank to another, through its inbox or the spool. */
    MESSAGE_BUNDLE = 12, /* value: the sender's local rank. serial: its number in the queue. A manifest */

    /* The launcher to a template. */
    MESSAGE_FORK = 13, /* value: a local rank. serial: a bit for each stream to leave as it is. Its variables follow,
                          each NAME=VALUE and a NUL */
    MESSAGE_FORKS_END = 14, /* no more ranks in this attempt. value: 1 if the launcher cannot adopt them */

    /* A template to the launcher. It sends MESSAGE_ERROR when it cannot go on. */
    MESSAGE_READY = 15,      /* value: its pid */
    MESSAGE_BORN = 16,       /* value: the new rank's pid */
    MESSAGE_FORKS_DONE = 17, /* the ranks have been handed over. value: the threads that the template runs */
    MESSAGE_EXITED = 30,     /* an exit_message */

    /* The loader to the supervisor. It too sends MESSAGE_ERROR. */
    MESSAGE_PROGRESS = 18, /* serial: the bytes loaded so far */
    MESSAGE_SEGMENT = 19   /* value: its index in the plan. Its segment_info follows */
} message_kind;

/* Every message starts with this. */
typedef struct {
    uint16_t version;
    uint16_t kind;
    int32_t value;
    uint64_t serial;
} message_head;

typedef struct {
    message_head head;
    char text[ERROR_TEXT_BYTES];
} error_message;

/* A write to a readonly tensor. value: the pid of the process that wrote. */
typedef struct {
    message_head head;
    uint64_t address;
    uint32_t is_model;
    phrase name; /* quoted */
} fault_message;

/* The end of a forked rank that the launcher could not adopt. value: its pid. */
typedef struct {
    message_head head;
    int64_t wait_status;
    uint64_t peak_memory_bytes;
} exit_message;

/* The descriptors of a MESSAGE_FORK, in order. */
enum {
    FORK_FD_STDIN,
    FORK_FD_STDOUT,
    FORK_FD_STDERR,
    FORK_FD_CONTROL,
    FORK_FD_CONTROL_BLOCK,
    FORK_FD_COUNT
};

static inline message_head message_head_of(message_kind kind, int32_t value)
{
    return (message_head){.version = PROTOCOL_VERSION, .kind = (uint16_t)kind, .value = value};
}

/* A MESSAGE_ERROR that carries this thread's last error. */
error_message protocol_error(rankrun_status status);

/* Makes a MESSAGE_ERROR of that size this thread's last error, and returns its status. */
rankrun_status protocol_take_error(const void *message, size_t size_bytes);

static inline rankrun_status protocol_mismatch(void)
{
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "librankrun %s cannot talk to this rankrun command; use the two from one release",
                     rankrun_version());
}
