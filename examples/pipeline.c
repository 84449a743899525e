/* Ranks with different jobs that hand each other tensors: producers feed batches to a trainer, and the trainer sends
 * its weights to an evaluator.
 *
 *     rankrun -n 4 --model bytelm.safetensors pipeline TEXT [--steps N]
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rankrun.h>

#include "example.h"
#include "network.h"

enum {
    TRAINER = 0,
    EVALUATOR = 1,
    FIRST_PRODUCER = 2
};

enum {
    WHILE_PEER_LIVES = -1, /* as a timeout */
    EVALUATE_EVERY_STEPS = 50,
    EVALUATION_SAMPLES = 512
};

/* Producers take turns, so the result does not depend on their number or their speed. */
static int producer_of(const rankrun_job *job, int step)
{
    return FIRST_PRODUCER + step % (rankrun_world_size(job) - FIRST_PRODUCER);
}

static bool is_evaluated(int step, int steps)
{
    return step % EVALUATE_EVERY_STEPS == 0 || step == steps;
}

static void produce(rankrun_job *job, const corpus *text, int steps)
{
    for (int step = 1; step <= steps; step++) {
        if (producer_of(job, step) != rankrun_rank(job))
            continue;
        sample samples[DEFAULT_BATCH];
        for (int i = 0; i < DEFAULT_BATCH; i++)
            samples[i] = corpus_sample(text, step, i);
        const int64_t shape[] = {DEFAULT_BATCH, sizeof(sample)};
        const rankrun_spec spec = {.name = "samples", .dtype = RANKRUN_U8, .ndim = 2, .shape = shape, .data = samples};

        /* A bundle that is made readonly is sent without a copy. Once sent it arrives, even if this rank has exited
         * by then. The queue is bounded, so a slow trainer holds the producers back. */
        rankrun_bundle *batch;
        check(rankrun_bundle_create(&spec, 1, RANKRUN_READONLY, RANKRUN_CPU, &batch));
        check(rankrun_send(job, batch, TRAINER, RANKRUN_READONLY, WHILE_PEER_LIVES));
        rankrun_bundle_release(batch);
    }
}

static void train_step(rankrun_job *job, const network *model, int step)
{
    rankrun_bundle *batch;
    check(rankrun_recv(job, producer_of(job, step), WHILE_PEER_LIVES, &batch));
    const rankrun_tensor *tensor = rankrun_bundle_find(batch, "samples");
    const sample *samples = tensor->data;
    gradient sum = {0};
    for (int64_t i = 0; i < tensor->shape[0]; i++)
        network_backward(model, &samples[i], &sum);
    rankrun_bundle_release(batch);
    network_update(model, &sum, DEFAULT_RATE / sum.sample_count);
}

static void train(rankrun_job *job, int steps)
{
    rankrun_bundle *weights;
    check(rankrun_model(job, &weights));
    network model = network_bind(weights);
    for (int step = 0; step <= steps; step++) {
        if (step > 0)
            train_step(job, &model, step);

        /* The evaluator gets the values as of this call, so training goes straight on. */
        if (is_evaluated(step, steps))
            check(rankrun_send(job, weights, EVALUATOR, RANKRUN_READONLY, WHILE_PEER_LIVES));
    }
    rankrun_bundle_release(weights);
}

static void evaluate(rankrun_job *job, const corpus *text, int steps)
{
    for (int step = 0; step <= steps; step++) {
        if (!is_evaluated(step, steps))
            continue;
        rankrun_bundle *weights;
        check(rankrun_recv(job, TRAINER, WHILE_PEER_LIVES, &weights));
        network model = network_bind(weights);
        float loss = 0;
        for (int i = 0; i < EVALUATION_SAMPLES; i++) {
            sample one = corpus_sample(text, 0, i); /* the same draw each time */
            loss += network_loss(&model, &one);
        }
        printf("weights of step %d: loss %.4f\n", step, loss / EVALUATION_SAMPLES);
        rankrun_bundle_release(weights);
    }
}

int main(int argc, char **argv)
{
    bool has_steps = argc == 4 && strcmp(argv[2], "--steps") == 0;
    if (argc != 2 && !has_steps)
        die("usage: rankrun -n 4 --model FILE pipeline TEXT [--steps N]");
    int steps = has_steps ? parse_count("--steps", argv[3]) : DEFAULT_STEPS;
    corpus text = corpus_open(argv[1]);
    setvbuf(stdout, NULL, _IOLBF, 0);

    rankrun_job *job;
    check(rankrun_init(&job));
    if (rankrun_world_size(job) <= FIRST_PRODUCER)
        die("a trainer, an evaluator and a producer take 3 ranks; run it with rankrun -n 3, or more");
    if (rankrun_rank(job) == TRAINER)
        train(job, steps);
    else if (rankrun_rank(job) == EVALUATOR)
        evaluate(job, &text, steps);
    else
        produce(job, &text, steps);
    rankrun_finalize(job);
    corpus_close(&text);
    return EXIT_SUCCESS;
}
