/* The messages of the ranks, the template and the loader. Each is one packet on a Unix socket pair, starts with a
 * message_head, and may carry descriptors.
 *
 *   rank     <-> supervisor   the rank's control socket   lib/src/job/control.c    launcher/server/requests.c
 *   rank      -> rank         the receiver's inbox        lib/src/job/outbox.c     lib/src/job/inbox.c
 *   template <-> supervisor   the template's socket       lib/src/job/template.c   launcher/supervision/template.c
 *   loader    -> supervisor   the loader's socket         launcher/load/loader.c   launcher/supervision/loading.c
 *
 * A program may be linked statically against a released librankrun, so a message keeps its number and its layout.
 * A new one takes an unused number. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

enum {
    PROTOCOL_VERSION = 2,
    QUEUE_LENGTH = 16, /* bundles that may wait between one pair of ranks */
    KEEP_STEPS = 2,    /* that the launcher holds: the newest whole one, and the one before or after it */
    ERROR_TEXT_BYTES = 512,
    REQUEST_TEXT_BYTES = 1 << 16 /* of the strings that follow a head, with their NULs */
};

/* A kind's comment gives what the head's `value` and `serial` hold, where they are used, and what else is sent. */
typedef enum {
    /* A rank's requests. The supervisor answers at once, or its upload proxy later, with the same kind and value.
     * Data in an answer goes in `serial`, after the head, or in descriptors. */
    MESSAGE_MODEL = 1,     /* value: rank_abilities. The answer is the model's manifest; see ipc/manifest.h */
    MESSAGE_OUTBOX = 2,    /* value: a local rank. The answer carries a socket that leads to that rank's inbox */
    MESSAGE_ALLOCATOR = 3, /* the answer carries a socket that leads to the GPU owner */
    MESSAGE_PUBLISH = 50,  /* value: rankrun_publish_flags. The name follows, and each policy. It carries a table of one
                              group, and the sealed host memory that starts with that group */
    MESSAGE_LOOKUP = 51,   /* value: rank_abilities. A name follows. The answer's value is a lookup_result */
    MESSAGE_KEEP = 53,     /* a keep_message. The answer's value is a keep_result */
    MESSAGE_KEPT = 54,     /* it has filled the buffers that the last MESSAGE_KEEP gave it */
    MESSAGE_RESTORE = 55,  /* the answer is a keep_message, whose value is a keep_result */

    /* The supervisor's refusals. serial: the kind of the request. */
    MESSAGE_BUSY = 4,  /* it cannot pass a descriptor at the moment. value: as in the request */
    MESSAGE_ERROR = 5, /* an error_message. A template or the loader sends one too, when it cannot go on */

    /* A rank's notices to the supervisor, which need no answer. */
    MESSAGE_MODEL_TAKEN = 6,   /* it has the model, and will not ask again */
    MESSAGE_TAKEN = 52,        /* the same, for the published bundle whose name follows */
    MESSAGE_FINALIZED = 7,     /* it has called rankrun_finalize() */
    MESSAGE_FAULT = 8,         /* a fault_message */
    MESSAGE_GPU_READONLY = 56, /* a fault_message that names one of the readonly GPU tensors that it has */
    MESSAGE_UNBOUND = 9,       /* value: the errno with which the system refused a forked rank's memory policy */
    MESSAGE_UNSTARTED = 20,    /* value: the errno with which a forked rank's wait for MESSAGE_GO failed */
    MESSAGE_LIFELINE = 21, /* from a program under a wrapper. It carries a socket that closes when the program ends */
    MESSAGE_STALLED = 42,  /* it has waited long at the cap on descriptors in flight; see ipc/in_flight.h */

    /* The supervisor's notices to a rank. */
    MESSAGE_INBOX = 10, /* carries the rank's inbox, when another rank first wants to send to it */
    MESSAGE_GO = 11,    /* a forked rank may start to run. value: its NUMA node, or -1 */

    /* A bundle goes from one rank to another through the receiver's inbox, or else through the supervisor's spool. */
    MESSAGE_BUNDLE = 12, /* a manifest. value: the sender's local rank. serial: its number in their bundle_queue */
    MESSAGE_SPOOL = 40,  /* to the supervisor: a MESSAGE_BUNDLE to keep, but its value is the receiver's local rank */
    MESSAGE_FETCH = 41,  /* to the supervisor. value: the local rank whose next bundle is wanted from the spool */

    /* The supervisor's orders to a template: a MESSAGE_FORK for each rank, and then a MESSAGE_FORKS_END. */
    MESSAGE_FORK = 13,      /* value: a local rank. serial: a bit for each standard stream to leave as it is. Its
                               variables follow, each NAME=VALUE and a NUL. It carries FORK_FD_COUNT descriptors */
    MESSAGE_FORKS_END = 14, /* value: 1 if the supervisor cannot adopt the ranks. Their parent then reports their exits,
                               and reaps them at a second MESSAGE_FORKS_END */

    /* A template's answers. */
    MESSAGE_READY = 15,      /* it has reached its fork point. value: its pid */
    MESSAGE_FORKED = 16,     /* for each MESSAGE_FORK. value: the new rank's pid */
    MESSAGE_FORKS_DONE = 17, /* for each MESSAGE_FORKS_END. value: how many threads the template runs */
    MESSAGE_EXITED = 30,     /* an exit_message */

    /* The loader's messages to the supervisor. */
    MESSAGE_PROGRESS = 18, /* serial: the bytes loaded so far */
    MESSAGE_SEGMENT = 19   /* value: its index in the layout. Its segment_info follows, and it carries the segment */
} message_kind;

/* Bits for what a rank's library can do with a manifest. An earlier release's sets none. */
typedef enum {
    RANK_UPLOADS = 1 /* see job/uploads.h */
} rank_abilities;

typedef enum {
    LOOKUP_FOUND = 0, /* the answer is a manifest. serial: whether a rule of the job's may name its tensors */
    LOOKUP_ABSENT = 1,
    LOOKUP_LOADING = 2
} lookup_result;

typedef enum {
    KEEP_WAIT = 0,    /* ask again when the control block announces a change */
    KEEP_NOTHING = 1, /* there is nothing to restore */
    KEEP_BUFFERS = 2  /* the answer carries a memfd for each part that has a size, in order. For a MESSAGE_KEEP, serial:
                         which of the KEEP_STEPS they belong to */
} keep_result;

/* The parts of a rank's state. A buffer holds one part, as a safetensors file. */
typedef enum {
    PART_COMMON,
    PART_OWN,
    PART_COUNT
} state_part;

typedef struct {
    uint16_t version; /* PROTOCOL_VERSION */
    uint16_t kind;    /* a message_kind */
    int32_t value;
    uint64_t serial;
} message_head;

/* value: a rankrun_status. */
typedef struct {
    message_head head;
    char text[ERROR_TEXT_BYTES];
} error_message;

/* A write to a readonly tensor. value: the pid of the process that wrote. */
typedef struct {
    message_head head;
    uint64_t address;
    uint32_t takes_job_rules; /* as in its bundle */
    phrase name;              /* quoted */
} fault_message;

/* serial: the step. */
typedef struct {
    message_head head;
    uint64_t size_bytes[PART_COUNT]; /* 0 for a part that is left out */
    int64_t other_world_size;        /* in an answer: if `own` was kept by another number of ranks, that number */
} keep_message;

/* The end of a forked rank that the supervisor could not adopt. value: its pid. */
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

/* The name that follows a head, or NULL if it is empty or the message does not end with a NUL. */
const char *protocol_read_name(const message_head *head, size_t size_bytes);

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
