/* The next-byte model: its tensors, its forward and backward passes, and a step of gradient descent. */
#include "network.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "example.h"

/* Matrices are [outputs, inputs], as in PyTorch. */
static const struct {
    const char *name;
    float initial_range;
    int ndim;
    int64_t shape[2];
} layout[TENSOR_COUNT] = {
    [EMBED_WEIGHT] = {"embed.weight", 1.0F, 2, {VOCABULARY, EMBED_WIDTH}},
    [HIDDEN_WEIGHT] = {"hidden.weight", 0.125F, 2, {HIDDEN_WIDTH, INPUT_WIDTH}},
    [HIDDEN_BIAS] = {"hidden.bias", 0.125F, 1, {HIDDEN_WIDTH}},
    [HEAD_WEIGHT] = {"head.weight", 0.125F, 2, {VOCABULARY, HIDDEN_WIDTH}},
    [HEAD_BIAS] = {"head.bias", 0.125F, 1, {VOCABULARY}},
};

static float *values_of(const network *self, int tensor)
{
    return self->tensors[tensor]->data;
}

static size_t count_of(const network *self, int tensor)
{
    return self->tensors[tensor]->nbytes / sizeof(float);
}

rankrun_bundle *network_create_weights(void)
{
    rankrun_spec specs[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++)
        specs[i] = (rankrun_spec){
            .name = layout[i].name, .dtype = RANKRUN_F32, .ndim = layout[i].ndim, .shape = layout[i].shape};
    rankrun_bundle *weights;
    check(rankrun_bundle_create(specs, TENSOR_COUNT, RANKRUN_CLONE, RANKRUN_CPU, &weights));

    network model = network_bind(weights);
    uint64_t counter = 0;
    for (int i = 0; i < TENSOR_COUNT; i++) {
        for (size_t j = 0; j < count_of(&model, i); j++) {
            float unit = (float)scramble(counter++) / (float)UINT64_MAX;
            values_of(&model, i)[j] = (2 * unit - 1) * layout[i].initial_range;
        }
    }
    return weights;
}

network network_bind(const rankrun_bundle *weights)
{
    network self;
    for (int i = 0; i < TENSOR_COUNT; i++) {
        const rankrun_tensor *tensor = self.tensors[i] = rankrun_bundle_find(weights, layout[i].name);
        bool fits = tensor && tensor->dtype == RANKRUN_F32 && tensor->ndim == layout[i].ndim &&
                    memcmp(tensor->shape, layout[i].shape, (size_t)tensor->ndim * sizeof(int64_t)) == 0;
        if (!fits)
            die("the model has no suitable %s; write one with \"bytelm init FILE\"", layout[i].name);
        if (tensor->device != RANKRUN_CPU)
            die("%s is on a GPU, and this example computes on the CPU; use --device cpu", layout[i].name);
    }
    return self;
}

/* With separate partial sums the compiler may use vector instructions. `count` is a multiple of their number. */
static float dot(const float *a, const float *b, size_t count)
{
    enum {
        LANES = 8
    };
    float lanes[LANES] = {0}, total = 0;
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    }
    for (size_t lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total;
}

static void add_scaled(float *restrict to, const float *restrict from, float scale, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += scale * from[i];
}

/* Each layer's values on the way forward, and the loss's slope in each on the way back. */
typedef struct {
    float input[INPUT_WIDTH];
    float hidden[HIDDEN_WIDTH];
    float output[VOCABULARY];
} layers;

/* Leaves each byte's probability in `output`, and returns the loss. */
static float forward(const network *self, const sample *one, layers *values)
{
    for (size_t i = 0; i < CONTEXT_BYTES; i++) {
        const float *row = values_of(self, EMBED_WEIGHT) + (size_t)one->context[i] * EMBED_WIDTH;
        memcpy(values->input + i * EMBED_WIDTH, row, EMBED_WIDTH * sizeof *row);
    }
    for (size_t i = 0; i < HIDDEN_WIDTH; i++) {
        const float *row = values_of(self, HIDDEN_WEIGHT) + i * INPUT_WIDTH;
        values->hidden[i] = tanhf(dot(row, values->input, INPUT_WIDTH) + values_of(self, HIDDEN_BIAS)[i]);
    }
    float logits[VOCABULARY], highest = -INFINITY, total = 0;
    for (size_t i = 0; i < VOCABULARY; i++) {
        const float *row = values_of(self, HEAD_WEIGHT) + i * HIDDEN_WIDTH;
        logits[i] = dot(row, values->hidden, HIDDEN_WIDTH) + values_of(self, HEAD_BIAS)[i];
        highest = fmaxf(highest, logits[i]);
    }
    for (size_t i = 0; i < VOCABULARY; i++) {
        values->output[i] = expf(logits[i] - highest);
        total += values->output[i];
    }
    for (size_t i = 0; i < VOCABULARY; i++)
        values->output[i] /= total;
    return logf(total) + highest - logits[one->next];
}

float network_loss(const network *self, const sample *one)
{
    layers values;
    return forward(self, one, &values);
}

void network_backward(const network *self, const sample *one, gradient *sum)
{
    layers values, slopes = {0};
    sum->loss += forward(self, one, &values);
    sum->sample_count++;

    memcpy(slopes.output, values.output, sizeof slopes.output);
    slopes.output[one->next] -= 1;
    for (size_t i = 0; i < VOCABULARY; i++) {
        float slope = slopes.output[i];
        sum->head_bias[i] += slope;
        add_scaled(sum->head_weight + i * HIDDEN_WIDTH, values.hidden, slope, HIDDEN_WIDTH);
        add_scaled(slopes.hidden, values_of(self, HEAD_WEIGHT) + i * HIDDEN_WIDTH, slope, HIDDEN_WIDTH);
    }
    for (size_t i = 0; i < HIDDEN_WIDTH; i++) {
        float slope = slopes.hidden[i] * (1 - values.hidden[i] * values.hidden[i]);
        sum->hidden_bias[i] += slope;
        add_scaled(sum->hidden_weight + i * INPUT_WIDTH, values.input, slope, INPUT_WIDTH);
        add_scaled(slopes.input, values_of(self, HIDDEN_WEIGHT) + i * INPUT_WIDTH, slope, INPUT_WIDTH);
    }
    for (size_t i = 0; i < CONTEXT_BYTES; i++) {
        float *row = sum->embed_weight + (size_t)one->context[i] * EMBED_WIDTH;
        add_scaled(row, slopes.input + i * EMBED_WIDTH, 1, EMBED_WIDTH);
    }
}

void network_update(const network *self, const gradient *sum, float scale)
{
    const float *parts[TENSOR_COUNT] = {
        [EMBED_WEIGHT] = sum->embed_weight, [HIDDEN_WEIGHT] = sum->hidden_weight, [HIDDEN_BIAS] = sum->hidden_bias,
        [HEAD_WEIGHT] = sum->head_weight,   [HEAD_BIAS] = sum->head_bias,
    };
    for (int i = 0; i < TENSOR_COUNT; i++) {
        if (self->tensors[i]->policy != RANKRUN_READONLY)
            add_scaled(values_of(self, i), parts[i], -scale, count_of(self, i));
    }
}
