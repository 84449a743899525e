/* The model's kernels. A block takes one sample, and has a thread for each byte of the vocabulary. */
#include "kernels.h"

/* Each layer's values on the way forward, and the loss's slope in each on the way back. */
struct layers {
    float input[INPUT_WIDTH];
    float hidden[HIDDEN_WIDTH];
    float output[VOCABULARY];
};

static __device__ float dot(const float *a, int a_stride, const float *b, int count)
{
    float total = 0;
    for (int i = 0; i < count; i++)
        total += a[i * a_stride] * b[i];
    return total;
}

static __device__ int embedding_index(const sample &one, int unit)
{
    return one.context[unit / EMBED_WIDTH] * EMBED_WIDTH + unit % EMBED_WIDTH;
}

/* Leaves the logits in `output`, and returns the logarithm of the softmax's denominator. */
static __device__ float forward(const weights &model, const sample &one, int unit, layers &values)
{
    if (unit < INPUT_WIDTH)
        values.input[unit] = model.values[EMBED_WEIGHT][embedding_index(one, unit)];
    __syncthreads();
    if (unit < HIDDEN_WIDTH) {
        const float *row = model.values[HIDDEN_WEIGHT] + unit * INPUT_WIDTH;
        values.hidden[unit] = tanhf(dot(row, 1, values.input, INPUT_WIDTH) + model.values[HIDDEN_BIAS][unit]);
    }
    __syncthreads();
    const float *row = model.values[HEAD_WEIGHT] + unit * HIDDEN_WIDTH;
    values.output[unit] = dot(row, 1, values.hidden, HIDDEN_WIDTH) + model.values[HEAD_BIAS][unit];
    __syncthreads();

    float highest = values.output[0], total = 0;
    for (int i = 1; i < VOCABULARY; i++)
        highest = fmaxf(highest, values.output[i]);
    for (int i = 0; i < VOCABULARY; i++)
        total += expf(values.output[i] - highest);
    return logf(total) + highest;
}

static __global__ void backward(weights model, const sample *samples, gradient *sum)
{
    __shared__ layers values, slopes;
    const sample one = samples[blockIdx.x];
    const int unit = threadIdx.x;
    float normaliser = forward(model, one, unit, values);
    if (unit == one.next) {
        atomicAdd(&sum->loss, normaliser - values.output[unit]);
        atomicAdd(&sum->sample_count, 1.0F);
    }

    slopes.output[unit] = expf(values.output[unit] - normaliser) - (unit == one.next ? 1.0F : 0.0F);
    atomicAdd(&sum->head_bias[unit], slopes.output[unit]);
    for (int i = 0; i < HIDDEN_WIDTH; i++)
        atomicAdd(&sum->head_weight[unit * HIDDEN_WIDTH + i], slopes.output[unit] * values.hidden[i]);
    __syncthreads();

    if (unit < HIDDEN_WIDTH) {
        float slope = dot(model.values[HEAD_WEIGHT] + unit, HIDDEN_WIDTH, slopes.output, VOCABULARY);
        slopes.hidden[unit] = slope * (1 - values.hidden[unit] * values.hidden[unit]);
        atomicAdd(&sum->hidden_bias[unit], slopes.hidden[unit]);
        for (int i = 0; i < INPUT_WIDTH; i++)
            atomicAdd(&sum->hidden_weight[unit * INPUT_WIDTH + i], slopes.hidden[unit] * values.input[i]);
    }
    __syncthreads();

    if (unit < INPUT_WIDTH)
        atomicAdd(&sum->embed_weight[embedding_index(one, unit)],
                  dot(model.values[HIDDEN_WEIGHT] + unit, INPUT_WIDTH, slopes.hidden, HIDDEN_WIDTH));
}

static __global__ void update(float *values, const float *slopes, float scale, int count)
{
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count)
        values[index] -= scale * slopes[index];
}

void launch_backward(weights model, const sample *samples, int sample_count, gradient *sum)
{
    backward<<<sample_count, VOCABULARY>>>(model, samples, sum);
}

void launch_update(float *values, const float *slopes, float scale, int count)
{
    const int threads = 256;
    update<<<(count + threads - 1) / threads, threads>>>(values, slopes, scale, count);
}
