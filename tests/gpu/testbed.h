/* What the GPU tests share. They run on the runtime that RANKRUN_CUDART names: the stand-in, or a real one.
 *
 * A test's own process never uses CUDA, since a driver keeps descriptors and cannot be used after a fork. */
#pragma once

#include <sys/types.h>

#include "cuda/cuda.h"
#include "support/harness.h"

/* The machine, after testbed_open(). */
extern gpu_list gpus;

/* Skips the test unless the machine has that many GPUs. */
void testbed_open(int gpu_count);

/* Skips the test on a real GPU. It goes before testbed_open(), with any STANDIN_ variables. */
void testbed_require_standin(void);

/* For a test that measures free memory. With TEST_GPU_IS_BUSY it is skipped, and the kit then runs it alone. */
void testbed_require_idle(void);

/* Fails the test if any process broke a rule of CUDA's. */
void testbed_check_rules(void);

/* Runs `body` in a child process, where it may use CUDA and assertions. */
pid_t testbed_spawn(void (*body)(int argument), int argument);
void testbed_join(pid_t child);
void testbed_run(void (*body)(int argument), int argument);

/* Starts an owner and sets the allocator socket, for this process and its children. */
pid_t testbed_start_owner(void);

/* Closes the allocator socket, and checks that the owner then has nothing left to wait for, and that no rule was
 * broken. */
void testbed_stop_owner(void);
void testbed_kill_owner(void);

/* Free memory on a GPU, once the owner has dealt with every lease that has been closed. It initialises CUDA. */
uint64_t testbed_settled_free_bytes(int ordinal);

/* Bytes that depend on their place and on a seed, and a segment of them, uploaded from a file. */
uint8_t testbed_pattern(uint64_t offset_bytes, int seed);
segment testbed_publish(uint64_t size_bytes, int seed, rankrun_policy policy, int ordinal);
region testbed_attach(const segment *from, rankrun_policy policy, int ordinal);

/* Asserts that the region holds the pattern, from `offset_bytes` on. */
void testbed_assert_pattern(const region *held, uint64_t offset_bytes, int seed);

int testbed_count_descriptors(void);
