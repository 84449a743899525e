/* librankrun: what a rank of a rankrun job calls to get its model, exchange tensors and run collectives. */
#ifndef RANKRUN_H
#define RANKRUN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* What a call returns. After anything but RANKRUN_OK, rankrun_last_error() has the full message. */
typedef enum rankrun_status {
    RANKRUN_OK = 0,
    RANKRUN_E_INVALID = 1,     /* a bad argument, a malformed file, or a call that is not allowed here */
    RANKRUN_E_NO_MODEL = 2,    /* the job has no model, or this rank has released it */
    RANKRUN_E_TIMEOUT = 3,     /* the time ran out; nothing was sent or received */
    RANKRUN_E_PEER_GONE = 4,   /* a rank that the call waits for has exited or finalised */
    RANKRUN_E_LIMIT = 5,       /* out of memory or descriptors, or past a documented limit */
    RANKRUN_E_UNSUPPORTED = 6, /* this machine, build or job cannot do it */
    RANKRUN_E_SYSTEM = 7,      /* a system call failed */
    RANKRUN_E_CUDA = 8,        /* a CUDA call failed */
    RANKRUN_E_INTERRUPTED = 9  /* a language binding ended the wait, as Python does on Ctrl-C */
} rankrun_status;

/* Every dtype of the safetensors format. */
typedef enum rankrun_dtype {
    RANKRUN_BOOL = 1,
    RANKRUN_U8 = 2,
    RANKRUN_I8 = 3,
    RANKRUN_U16 = 4,
    RANKRUN_I16 = 5,
    RANKRUN_U32 = 6,
    RANKRUN_I32 = 7,
    RANKRUN_U64 = 8,
    RANKRUN_I64 = 9,
    RANKRUN_F16 = 10,
    RANKRUN_BF16 = 11,
    RANKRUN_F32 = 12,
    RANKRUN_F64 = 13,
    RANKRUN_C64 = 14,
    RANKRUN_F8_E5M2 = 15,
    RANKRUN_F8_E4M3 = 16,
    RANKRUN_F8_E8M0 = 17,
    RANKRUN_F8_E4M3FNUZ = 18,
    RANKRUN_F8_E5M2FNUZ = 19,
    RANKRUN_F6_E2M3 = 20,
    RANKRUN_F6_E3M2 = 21,
    RANKRUN_F4 = 22
} rankrun_dtype;

/* How a rank holds a tensor, which decides where its writes go. */
typedef enum rankrun_policy {
    RANKRUN_CONFIGURED = 0, /* for rankrun_send() only: apply the receiver's rules */
    RANKRUN_COW = 1,        /* writes stay in the rank, which pays for the pages it writes */
    RANKRUN_CLONE = 2,      /* writes stay in the rank, which has a whole copy */
    RANKRUN_READONLY = 3,   /* writes never land: a CPU store is a SIGSEGV */
    RANKRUN_SHARED = 4      /* writes are seen by every rank that also holds it as shared */
} rankrun_policy;

typedef enum rankrun_op {
    RANKRUN_SUM = 1,
    RANKRUN_AVG = 2,
    RANKRUN_MIN = 3,
    RANKRUN_MAX = 4
} rankrun_op;

/* For rankrun_publish(), joined with "|". */
typedef enum rankrun_publish_flag {
    RANKRUN_REUSE = 1,          /* it outlives a restart, with the values that were published */
    RANKRUN_ON_HOST = 2,        /* every rank gets it on the CPU, whatever its own device */
    RANKRUN_NO_JOB_POLICIES = 4 /* only the policies of the call apply */
} rankrun_publish_flag;

#define RANKRUN_CPU (-1)     /* as a device */
#define RANKRUN_ANY (-1)     /* as the rank to receive from */
#define RANKRUN_NO_STEP (-1) /* as the step that was restored */

typedef struct rankrun_job rankrun_job;
typedef struct rankrun_bundle rankrun_bundle;

/* A view of one tensor. It is owned by its bundle, and later versions may append fields. */
typedef struct rankrun_tensor {
    const char *name;
    void *data; /* a device pointer when device >= 0; NULL when nbytes is 0 */
    size_t nbytes;
    rankrun_dtype dtype;
    int ndim;
    const int64_t *shape;
    rankrun_policy policy;
    int device; /* RANKRUN_CPU, or this process's CUDA ordinal */
} rankrun_tensor;

/* One tensor of a new bundle. The caller fills it in, and it never grows. */
typedef struct rankrun_spec {
    const char *name;
    rankrun_dtype dtype;
    int ndim;
    const int64_t *shape;
    const void *data;    /* copied in (for a GPU bundle, from host or device); NULL for zeros */
    const char *tied_to; /* NULL, or the name of the spec whose memory this one is */
} rankrun_spec;

/* ---- The job ---- */

/* Joins the job; with no launcher that is a job of one rank with no model. Called again, it gives the same job with
 * one more reference. Under the fork start method this is where the program forks into its ranks. */
rankrun_status rankrun_init(rankrun_job **job);

/* Drops one reference. After the last, this rank is gone for its peers. Its bundles stay valid. */
void rankrun_finalize(rankrun_job *job);

int rankrun_rank(const rankrun_job *job);
int rankrun_world_size(const rankrun_job *job);
int rankrun_local_rank(const rankrun_job *job);
int rankrun_local_size(const rankrun_job *job);
int rankrun_restart_count(const rankrun_job *job);

/* Tells the launcher that this rank is making progress, for stall_timeout and --status. It makes no system call. */
rankrun_status rankrun_heartbeat(rankrun_job *job);

/* Why this thread's last failed call failed. The text is valid until the thread's next call. */
const char *rankrun_last_error(void);

/* ---- Bundles: sets of named tensors ---- */

/* Waits for the job's model. Called again, it gives the same bundle with one more reference; after the last release
 * it returns RANKRUN_E_NO_MODEL. */
rankrun_status rankrun_model(rankrun_job *job, rankrun_bundle **model);

size_t rankrun_bundle_count(const rankrun_bundle *bundle);

/* Tensors are in strcmp() order. Both calls return NULL when there is no such tensor. */
const rankrun_tensor *rankrun_bundle_at(const rankrun_bundle *bundle, size_t index);
const rankrun_tensor *rankrun_bundle_find(const rankrun_bundle *bundle, const char *name);

/* Drops one reference, and never affects another process. NULL is ignored. */
void rankrun_bundle_release(rankrun_bundle *bundle);

rankrun_status rankrun_bundle_create(const rankrun_spec *specs, size_t count, rankrun_policy policy, int device,
                                     rankrun_bundle **bundle);

/* `path` is a safetensors file, a shard index, a folder, or hf:org/name. */
rankrun_status rankrun_bundle_load(const char *path, rankrun_policy policy, int device, rankrun_bundle **bundle);

/* Writes a safetensors file. `path` holds either its old contents or the new ones, whatever happens. */
rankrun_status rankrun_bundle_save(const rankrun_bundle *bundle, const char *path);

/* ---- Sending bundles between the ranks of one node ---- */

/* The receiver gets the bundle under `policy`: the same memory if that is RANKRUN_SHARED, else the values as of this
 * call. Once it returns, the bundle arrives even if the sender exits. A negative timeout waits while the peer lives,
 * and 0 polls. */
rankrun_status rankrun_send(rankrun_job *job, rankrun_bundle *bundle, int to, rankrun_policy policy, int timeout_ms);

/* `from` may be RANKRUN_ANY. After RANKRUN_E_LIMIT the bundle is still queued. */
rankrun_status rankrun_recv(rankrun_job *job, int from, int timeout_ms, rankrun_bundle **bundle);

/* The rank that sent the bundle, or -1 if it was not received. */
int rankrun_bundle_sender(const rankrun_bundle *bundle);

/* ---- Publishing a bundle to all the ranks of one node ---- */

/* Gives the launcher the bundle's values as of this call, under a name that is new in this attempt. It waits for no
 * other rank. `policies` is NULL, or a list of what --policy takes, ended by NULL. They beat the job's plain policy,
 * and yield to its rules for ranks or patterns. */
rankrun_status rankrun_publish(rankrun_job *job, const char *name, const rankrun_bundle *bundle,
                               const char *const *policies, unsigned flags);

/* Gives this rank a published bundle, once in each attempt, under its own policies and on its own device. Until the
 * name is published it waits as rankrun_recv() does for the rank `from`, which may be RANKRUN_ANY. The timeout
 * covers only that wait, and not the launcher's answer or its loading of the bundle. */
rankrun_status rankrun_lookup(rankrun_job *job, const char *name, int from, int timeout_ms, rankrun_bundle **bundle);

/* ---- State that outlives a crash ---- */

/* Copies the bundles' values into the launcher's memory. Every rank calls it, with the same step, which is 0 or more.
 * It first waits until the node's ranks have finished the call before. `common` is taken from local rank 0 alone, and
 * `own` from each rank. Either may be NULL. With no launcher, nothing is kept. */
rankrun_status rankrun_keep(rankrun_job *job, int64_t step, const rankrun_bundle *common, const rankrun_bundle *own);

/* Gives the newest step that every rank kept, or RANKRUN_NO_STEP. A part that was not kept is NULL, and one whose
 * pointer is NULL is not asked for. The bundles are cow, on the CPU, with each tensor aligned only for its dtype.
 * Asking for an `own` that another number of ranks kept is RANKRUN_E_UNSUPPORTED. */
rankrun_status rankrun_restore(rankrun_job *job, int64_t *step, rankrun_bundle **common, rankrun_bundle **own);

/* ---- Collectives: every rank of the job calls them in the same order, on host memory ---- */

rankrun_status rankrun_barrier(rankrun_job *job);
rankrun_status rankrun_broadcast(rankrun_job *job, void *data, size_t nbytes, int root);

/* In place, for F32, F64, F16, BF16, I32 and I64. Every rank gets the same bits, on every run. */
rankrun_status rankrun_allreduce(rankrun_job *job, void *data, size_t count, rankrun_dtype dtype, rankrun_op op);

/* ---- Names ---- */

const char *rankrun_version(void);
const char *rankrun_dtype_name(rankrun_dtype dtype);    /* "F32", as safetensors spells it; NULL if unknown */
int rankrun_dtype_bits(rankrun_dtype dtype);            /* 0 if unknown */
const char *rankrun_policy_name(rankrun_policy policy); /* "cow", as a config spells it; NULL if unknown */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
