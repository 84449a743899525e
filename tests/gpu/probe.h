/* What a program does with its GPU tensors, through the CUDA runtime that RANKRUN_CUDART names. A call that returns
 * nothing ends the process if it fails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Initialises CUDA as a program's own first call would, and returns the number of GPUs. */
int probe_start(void);

/* These make the device current, and wait for it. */
void probe_read(int device, void *to, const void *from, size_t size_bytes);
bool probe_try_write(int device, void *to, const void *from, size_t size_bytes);
uint64_t probe_free_bytes(int device);

/* Starts a memset and does not wait, as a program does with a kernel. */
void probe_start_memset(int device, void *to, int value, size_t size_bytes);

/* Waits for the device, and returns CUDA's result. */
int probe_wait(int device);

/* Begins to capture a graph as torch does. The end tells whether the capture is unspoilt. */
void probe_begin_capture(int device);
bool probe_end_capture(void);

void probe_set_device(int device);
int probe_current_device(void);
bool probe_has_context(int device);
bool probe_has_pending_error(void);
