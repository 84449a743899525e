/* GPU memory, as the rest of rankrun sees it. Nothing here needs the CUDA toolkit: in a build without it, each call
 * fails and says so. The runtime is loaded when it is first needed. */
#pragma once

#include <stddef.h>

#include "memory/backend.h"

enum {
    GPU_MAX_COUNT = 64,
    GPU_MAX_FILES = 64 /* that one upload reads from. They are all open at once, for each GPU */
};

/* Each allocation is rounded up to this. Smaller ones would share a page, all of which an IPC handle exposes. */
#define GPU_PAGE_BYTES (2 * MIB)

/* A set of GPUs has a bit for each ordinal. */
#define GPUS_NONE ((uint64_t)0)
#define GPUS_ALL UINT64_MAX

/* One GPU. Its place in a list is its CUDA ordinal under this process's CUDA_VISIBLE_DEVICES. */
typedef struct {
    device_id device;
    char name[256];
    char pci_address[32]; /* as under /sys/bus/pci/devices: "0000:3b:00.0" */
    uint64_t total_bytes;
    uint64_t free_bytes;    /* 0 unless it was measured */
    uint64_t context_bytes; /* an estimate of what each process that uses it takes for CUDA's context */
    uint64_t peers;         /* bit N: this GPU can use memory of GPU N. Its own bit is set */
    bool has_vmm;           /* it offers the virtual memory API, which readonly needs */
    bool is_exclusive;      /* its compute mode admits one process at a time */
} gpu_info;

typedef struct {
    int count;
    bool is_known_empty; /* after a failure: CUDA itself said that there is no driver, or no visible GPU */
    int runtime_version; /* 12080 is 12.8 */
    int driver_version;
    gpu_info gpus[GPU_MAX_COUNT];
} gpu_list;

/* Every call but detach() initialises CUDA in the caller, except publish() of pieces that all come from files, in
 * a process that has an allocator socket. Each leaves the thread's current device as it was, and has finished its
 * copies when it returns. A region never needs its segment to stay open. */
extern const backend cuda_backend;

/* Lists the GPUs from a short-lived child, so that the caller can still fork processes that use CUDA. On success
 * there is at least one. Otherwise the message tells no toolkit, no runtime, no driver and no GPU apart.
 * Free memory is measured only on the set `measured_gpus`, since it may take a context, which is slow. */
rankrun_status cuda_list_gpus(uint64_t measured_gpus, gpu_list *result);

/* Whether this process has initialised CUDA, through rankrun or not. Asking does not. */
bool cuda_is_initialised(void);

/* The owner's main function, for a forked child of a process that has not initialised CUDA. The allocator socket is a
 * SOCK_SEQPACKET pair whose other end all clients share. It starts CUDA at once, and returns an exit status when the
 * allocator socket and every lease have been closed; before that it may be killed only once no importer is left. After
 * a status other than 0, rankrun_last_error() says why. If CUDA cannot start, it tells that to each client. */
int cuda_owner_serve(int allocator_fd);

/* Tells the back end how to reach the owner: `open_allocator` gives a new copy of the clients' end, which the back end
 * closes after each request. With NULL, as at first, the process allocates for itself, and its shared, clone and cow
 * segments are good only within it. */
void cuda_set_allocator(rankrun_status (*open_allocator)(void *context, int *allocator_fd), void *context);
bool cuda_has_allocator(void);
