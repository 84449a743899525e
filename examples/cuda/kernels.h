/* The next-byte model's training step on a GPU. Every pointer is a device pointer, and no call waits for the GPU. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "network.h"

typedef struct {
    float *values[TENSOR_COUNT];
} weights;

/* Adds the loss and gradient of each sample to `sum`. */
void launch_backward(weights model, const sample *samples, int sample_count, gradient *sum);

/* Subtracts scale * slopes from values. */
void launch_update(float *values, const float *slopes, float scale, int count);

#ifdef __cplusplus
}
#endif
