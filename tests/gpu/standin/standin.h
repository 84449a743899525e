/* A stand-in for the CUDA runtime and driver that works across processes, and is stricter than the real ones.
 *
 * RANKRUN_CUDART names this library. STANDIN_DIR names an empty folder, which stands for the machine: each allocation
 * is a file in it, and the file "contexts" has a line "GPU PID" for each context that was made. A broken rule aborts
 * the process, and adds a line to the file "violations". Optional, with their defaults:
 *
 *   STANDIN_GPUS            3. Only GPUs 0 and 1 are peers; with STANDIN_FALSE_PEERS all claim to be
 *   STANDIN_MEMORY_MIB      1024, of each
 *   STANDIN_CONTEXT_MIB     0: what a context takes of that, and STANDIN_CONTEXT_MS how long it takes to make
 *   STANDIN_LINK_MB_PER_S   none: the bandwidth of each GPU's link to the host, and STANDIN_LATENCY_US its latency
 *   STANDIN_MEETING_GPUS    a bit for each GPU whose uploads wait until all of those have begun one
 *   STANDIN_UNTOUCHED_GPUS  a bit for each GPU that may get no context
 *   STANDIN_DRIVER_VERSION  13000
 *   STANDIN_NO_VMM, STANDIN_NO_IPC, STANDIN_FREE_CRASHES
 *   STANDIN_EXCLUSIVE       that compute mode is reported, not enforced
 *   CUDA_VISIBLE_DEVICES    as a list of numbers */
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#if CUDART_VERSION < 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus);
#endif
#pragma GCC visibility pop

#include <stdbool.h>
#include <stdint.h>

#define GRANULE_BYTES ((size_t)2 << 20)

enum {
    MAX_GPUS = 8,
    HEADER_BYTES = 64 << 10
};

/* ---- machine.c: what NVML's stand-in has too ---- */

extern _Thread_local const char *current_call;
_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
long setting(const char *name, long fallback);

/* Opens a file in STANDIN_DIR. */
int machine_open(const char *name, int flags);

/* ---- devices.c. A "gpu" is the machine's number for a device, and an "ordinal" is this process's. ---- */

/* Holds the one lock until the end of the scope. Using CUDA in a child of a process that had used it is a violation. */
#define EXCLUSIVELY __attribute__((cleanup(standin_unlock), unused)) int held = standin_lock(__func__)
int standin_lock(const char *caller);
void standin_unlock(const int *held);

/* Records the thread's last error, and returns it. */
cudaError_t failure(cudaError_t error);

int gpu_of(int ordinal);
int ordinal_of(int gpu); /* -1 if it is hidden */
bool gpus_reach(int gpu, int holder);

/* The GPU whose context is current. Relying on the implicit one is a violation. */
int current_gpu(void);

/* After an illegal access, each later call in this process's context on that GPU fails too. */
void context_poison(int gpu);
cudaError_t context_error(int gpu);

/* ---- files.c: allocations as the whole machine sees them ---- */

/* The start of an allocation's file. Its bytes follow at HEADER_BYTES. */
typedef struct {
    char name[48];
    uint64_t size_bytes;
    int gpu;
    int creator_pid;
    _Atomic int importer_pids[1024];
} allocation;

/* The memory counts as used while this open file lives: as a descriptor, one in flight, or a mapping. -1 if full. */
int file_create(int gpu, size_t size_bytes);

/* Opens an allocation without keeping it alive. -1 if it has been freed. */
int file_open(const char *name);
allocation *file_map(int fd);
void file_unmap(allocation *self);
uint64_t file_free_bytes(int gpu);
uint64_t file_total_bytes(void);

/* A process that still has the allocation open through IPC, or 0. */
int file_find_importer(const allocation *self);

/* ---- ranges.c: allocations as this process sees them ---- */

typedef enum {
    RANGE_ALLOCATED,
    RANGE_IMPORTED,
    RANGE_RESERVED,
    RANGE_PINNED
} range_kind;

typedef struct range {
    struct range *next;
    range_kind kind;
    char *address; /* which the CPU cannot touch, unless it is pinned host memory */
    size_t size_bytes;
    allocation *memory; /* NULL while a reservation is not mapped */
    int context_gpu;
    unsigned readers; /* a bit for each GPU */
    unsigned writers;
} range;

range *range_add(range_kind kind, size_t size_bytes);
void range_remove(range *self);
range *range_containing(const void *address);
range *range_imported(const char *name, int gpu);

/* The range of that kind that starts exactly there. Anything else is a violation. */
range *range_at(const void *address, range_kind kind);

/* ---- work.c ---- */

/* It is a violation if work that has not been waited for uses the range. */
void work_require_idle(const range *self);

/* Finishes the work of every stream on the current GPU. */
void work_drain(void);

/* ---- capture.c ---- */

/* For a call that a graph capture forbids: it spoils any that is under way, and returns the error. */
cudaError_t capture_forbid(void);

/* The same, unless the thread is in the relaxed mode. */
cudaError_t capture_forbid_unless_relaxed(void);

/* ---- link.c: simulated time ---- */

/* Books a copy between the host and a GPU, whose link all processes share, and returns when it will have ended. */
int64_t link_book_ns(int gpu, size_t size_bytes);

/* Both must be called without the lock. */
void link_wait_until(int64_t time_ns);
void link_meet(int gpu);
