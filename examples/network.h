/* A small language model that predicts the next byte: an embedding, one tanh layer and a softmax. It owns no weights.
 * It works in place on a bundle's tensors, so their policy alone decides who sees an update. */
#pragma once

#include <rankrun.h>

#include "corpus.h"

enum {
    VOCABULARY = 256,
    EMBED_WIDTH = 16,
    INPUT_WIDTH = CONTEXT_BYTES * EMBED_WIDTH,
    HIDDEN_WIDTH = 64
};

enum {
    EMBED_WEIGHT,
    HIDDEN_WEIGHT,
    HIDDEN_BIAS,
    HEAD_WEIGHT,
    HEAD_BIAS,
    TENSOR_COUNT
};

enum {
    DEFAULT_STEPS = 200,
    DEFAULT_BATCH = 128
};

#define DEFAULT_RATE 0.5F

typedef struct {
    const rankrun_tensor *tensors[TENSOR_COUNT];
} network;

/* Sums over samples. Every field is a float, so that one allreduce adds up all of it. */
typedef struct {
    float embed_weight[VOCABULARY * EMBED_WIDTH];
    float hidden_weight[HIDDEN_WIDTH * INPUT_WIDTH];
    float hidden_bias[HIDDEN_WIDTH];
    float head_weight[VOCABULARY * HIDDEN_WIDTH];
    float head_bias[VOCABULARY];
    float loss;
    float sample_count;
} gradient;

/* A new bundle of untrained weights, the same on every run. */
rankrun_bundle *network_create_weights(void);

/* Dies unless the bundle has this model's tensors. The result is valid as long as the bundle is. */
network network_bind(const rankrun_bundle *weights);

/* The cross-entropy of one sample, in nats. */
float network_loss(const network *self, const sample *one);

/* Adds one sample's loss and gradient to `sum`. */
void network_backward(const network *self, const sample *one, gradient *sum);

/* Subtracts scale * sum from the weights. Those that this rank holds as readonly stay frozen. */
void network_update(const network *self, const gradient *sum, float scale);
