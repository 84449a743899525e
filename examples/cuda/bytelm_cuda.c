/* Trains the next-byte model on GPUs, in place on the weights that the launcher handed to each rank.
 *
 * Ranks add up their gradients for the tensors that they hold privately. Each applies its own to those that it shares
 * (Hogwild), and those that it holds as readonly stay frozen. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "example.h"
#include "kernels.h"

static const char usage[] = "usage: rankrun -n 4 --device cuda --model FILE bytelm_cuda TEXT [STEPS]\n"
                            "\"bytelm init FILE\" writes a starting checkpoint\n";

enum {
    EXIT_USAGE = 2,
    REPORT_EVERY_STEPS = 50
};

/* Each tensor's name, and its part of a gradient, which ends where the next begins. */
static const struct {
    const char *name;
    size_t offset_bytes;
} parts[TENSOR_COUNT + 1] = {
    [EMBED_WEIGHT] = {"embed.weight", offsetof(gradient, embed_weight)},
    [HIDDEN_WEIGHT] = {"hidden.weight", offsetof(gradient, hidden_weight)},
    [HIDDEN_BIAS] = {"hidden.bias", offsetof(gradient, hidden_bias)},
    [HEAD_WEIGHT] = {"head.weight", offsetof(gradient, head_weight)},
    [HEAD_BIAS] = {"head.bias", offsetof(gradient, head_bias)},
    [TENSOR_COUNT] = {NULL, offsetof(gradient, loss)},
};

typedef struct {
    rankrun_job *job;
    network model;
    weights addresses;
    corpus text;
    sample *samples; /* on the GPU, as is `slopes` */
    gradient *slopes;
} trainer;

static void check_cuda(cudaError_t result)
{
    if (result != cudaSuccess)
        die("%s", cudaGetErrorString(result));
}

static void bind_weights(trainer *self, const rankrun_bundle *bundle)
{
    for (int i = 0; i < TENSOR_COUNT; i++) {
        const rankrun_tensor *tensor = rankrun_bundle_find(bundle, parts[i].name);
        if (!tensor || tensor->dtype != RANKRUN_F32 ||
            tensor->nbytes != parts[i + 1].offset_bytes - parts[i].offset_bytes)
            die("the model has no suitable %s; write one with \"bytelm init FILE\"", parts[i].name);
        if (tensor->device == RANKRUN_CPU)
            die("the model is on the CPU, and this example computes on a GPU; use --device cuda");
        self->model.tensors[i] = tensor;
        self->addresses.values[i] = tensor->data;
    }
    /* rankrun never changes the current device. */
    check_cuda(cudaSetDevice(self->model.tensors[0]->device));
}

static void update(const trainer *self, bool shared_ones)
{
    for (int i = 0; i < TENSOR_COUNT; i++) {
        const rankrun_tensor *tensor = self->model.tensors[i];
        if (tensor->policy != RANKRUN_READONLY && (tensor->policy == RANKRUN_SHARED) == shared_ones)
            launch_update(tensor->data, (const float *)((const char *)self->slopes + parts[i].offset_bytes),
                          DEFAULT_RATE / DEFAULT_BATCH, (int)(tensor->nbytes / sizeof(float)));
    }
}

/* Returns the mean loss over all ranks. */
static float train_step(const trainer *self, int step)
{
    sample batch[DEFAULT_BATCH];
    int count = 0;
    for (int i = rankrun_rank(self->job); i < DEFAULT_BATCH; i += rankrun_world_size(self->job))
        batch[count++] = corpus_sample(&self->text, step, i);
    check_cuda(cudaMemset(self->slopes, 0, sizeof(gradient)));
    if (count > 0) {
        check_cuda(cudaMemcpy(self->samples, batch, (size_t)count * sizeof(sample), cudaMemcpyHostToDevice));
        launch_backward(self->addresses, self->samples, count, self->slopes);
    }
    update(self, true);

    static gradient sum;
    check_cuda(cudaMemcpy(&sum, self->slopes, sizeof sum, cudaMemcpyDeviceToHost));
    check(rankrun_allreduce(self->job, &sum, sizeof sum / sizeof(float), RANKRUN_F32, RANKRUN_SUM));
    check_cuda(cudaMemcpy(self->slopes, &sum, sizeof sum, cudaMemcpyHostToDevice));
    update(self, false);
    check_cuda(cudaGetLastError());
    return sum.loss / sum.sample_count;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    int steps = argc == 3 ? parse_count("STEPS", argv[2]) : DEFAULT_STEPS;
    trainer self = {.text = corpus_open(argv[1])};

    /* This comes before any CUDA call, since under the fork start method it is where the ranks are forked. */
    check(rankrun_init(&self.job));
    rankrun_bundle *bundle;
    check(rankrun_model(self.job, &bundle));
    bind_weights(&self, bundle);
    check_cuda(cudaMalloc((void **)&self.samples, DEFAULT_BATCH * sizeof(sample)));
    check_cuda(cudaMalloc((void **)&self.slopes, sizeof(gradient)));

    for (int step = 1; step <= steps; step++) {
        float loss = train_step(&self, step);
        if (rankrun_rank(self.job) == 0 && (step == 1 || step == steps || step % REPORT_EVERY_STEPS == 0))
            printf("step %d: loss %.4f\n", step, loss);
    }

    check_cuda(cudaFree(self.slopes));
    check_cuda(cudaFree(self.samples));
    rankrun_bundle_release(bundle);
    rankrun_finalize(self.job);
    corpus_close(&self.text);
    return EXIT_SUCCESS;
}
