/* A data-parallel trainer for a next-byte language model. Each rank takes a share of every batch, the ranks add up
 * their gradients, and each then steps the weights that the launcher handed it. */
#include <getopt.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rankrun.h>

#include "example.h"
#include "network.h"

static const char usage[] =
    "usage: bytelm init FILE            write a starting checkpoint\n"
    "       bytelm train TEXT [OPTION]  train on any file; run it as: rankrun -n 4 --model FILE bytelm train TEXT\n"
    "       bytelm compare FILE FILE    print the largest difference between two checkpoints\n"
    "  --steps N    default 200\n"
    "  --batch N    samples in each step, over all ranks; default 128\n"
    "  --rate X     the learning rate; default 0.5\n"
    "  --hogwild    no allreduce: each rank applies its own gradients; use it with --policy shared\n"
    "  --save FILE  where rank 0 saves its weights, at the end and on SIGUSR1\n"
    "  --keep       keep the weights at each step, so that a restart, or a job with the same --keep-dir, goes on\n";

enum {
    EXIT_USAGE = 2,
    REPORT_EVERY_STEPS = 50
};

typedef struct {
    const char *text_path;
    const char *save_path;
    int steps;
    int batch;
    float rate;
    bool is_hogwild;
    bool keeps;
} settings;

_Noreturn static void exit_with_usage(void)
{
    fputs(usage, stderr);
    exit(EXIT_USAGE);
}

static settings parse_settings(int argc, char **argv)
{
    static const struct option flags[] = {
        {"steps", required_argument, NULL, 'n'},
        {"batch", required_argument, NULL, 'b'},
        {"rate", required_argument, NULL, 'r'},
        {"save", required_argument, NULL, 's'},
        {"hogwild", no_argument, NULL, 'w'},
        {"keep", no_argument, NULL, 'k'},
        {0},
    };
    settings chosen = {.steps = DEFAULT_STEPS, .batch = DEFAULT_BATCH, .rate = DEFAULT_RATE};
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == 'n')
            chosen.steps = parse_count("--steps", optarg);
        else if (flag == 'b')
            chosen.batch = parse_count("--batch", optarg);
        else if (flag == 'r')
            chosen.rate = parse_amount("--rate", optarg);
        else if (flag == 's')
            chosen.save_path = optarg;
        else if (flag == 'w')
            chosen.is_hogwild = true;
        else if (flag == 'k')
            chosen.keeps = true;
        else
            exit_with_usage();
    }
    if (argc - optind != 2) /* "train" and the text */
        exit_with_usage();
    chosen.text_path = argv[optind + 1];
    return chosen;
}

/* The launcher passes SIGUSR1 to every rank. The handler only takes note: the save waits for the end of a step. */
static volatile sig_atomic_t save_is_wanted;

static void want_save(int signal_number)
{
    (void)signal_number;
    save_is_wanted = true;
}

static void save(const rankrun_bundle *weights, const char *path, int step)
{
    save_is_wanted = false;
    check(rankrun_bundle_save(weights, path));
    printf("saved %s at step %d\n", path, step);
}

/* Returns the mean loss of the batch, or under Hogwild that of this rank's share. */
static float train_step(rankrun_job *job, const network *model, const corpus *text, const settings *chosen, int step)
{
    gradient sum = {0};
    for (int index = rankrun_rank(job); index < chosen->batch; index += rankrun_world_size(job)) {
        sample one = corpus_sample(text, step, index);
        network_backward(model, &one, &sum);
    }
    if (!chosen->is_hogwild)
        check(rankrun_allreduce(job, &sum, sizeof sum / sizeof(float), RANKRUN_F32, RANKRUN_SUM));

    /* After an allreduce every rank applies the whole batch's gradient. That is right if each has its own weights
     * (clone, cow). If they are shared, the one copy is stepped once for each rank. */
    network_update(model, &sum, chosen->rate / (float)chosen->batch);
    return sum.loss / sum.sample_count;
}

/* Copies the kept weights, if there are any, into the model. Returns the first step that is still to do. */
static int resume(rankrun_job *job, const network *model)
{
    int64_t step;
    rankrun_bundle *kept;
    check(rankrun_restore(job, &step, &kept, NULL));
    if (step == RANKRUN_NO_STEP)
        return 1;
    network restored = network_bind(kept);
    for (int i = 0; i < TENSOR_COUNT; i++)
        memcpy(model->tensors[i]->data, restored.tensors[i]->data, model->tensors[i]->nbytes);
    rankrun_bundle_release(kept);
    check(rankrun_barrier(job)); /* no rank may step shared weights before all have written them */
    return (int)step + 1;
}

static void train(const settings *chosen)
{
    /* Under the fork start method, what comes before rankrun_init() is done once, and the ranks inherit it. */
    corpus text = corpus_open(chosen->text_path);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = want_save, .sa_flags = SA_RESTART}, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);

    rankrun_job *job;
    rankrun_bundle *weights;
    check(rankrun_init(&job));
    check(rankrun_model(job, &weights));
    network model = network_bind(weights);
    bool reports = rankrun_rank(job) == 0, saves = reports && chosen->save_path;

    float first_loss = 0, loss = 0;
    int first_step = chosen->keeps ? resume(job, &model) : 1;
    for (int step = first_step; step <= chosen->steps; step++) {
        loss = train_step(job, &model, &text, chosen, step);
        if (chosen->keeps)
            check(rankrun_keep(job, step, weights, NULL));
        if (step == first_step)
            first_loss = loss;
        if (reports && (step == first_step || step % REPORT_EVERY_STEPS == 0))
            printf("step %d: loss %.4f\n", step, loss);
        if (saves && save_is_wanted)
            save(weights, chosen->save_path, step);
    }

    /* Other ranks may still be writing to shared weights. */
    check(rankrun_barrier(job));
    if (saves)
        save(weights, chosen->save_path, chosen->steps);
    if (reports && first_step <= chosen->steps)
        printf("loss %.4f -> %.4f\n", first_loss, loss);

    rankrun_bundle_release(weights);
    rankrun_finalize(job);
    corpus_close(&text);
}

/* Creating, saving and loading a bundle need no job. */
static void write_starting_checkpoint(const char *path)
{
    rankrun_bundle *weights = network_create_weights();
    check(rankrun_bundle_save(weights, path));
    rankrun_bundle_release(weights);
}

static void compare(const char *first_path, const char *second_path)
{
    rankrun_bundle *first_weights, *second_weights;
    check(rankrun_bundle_load(first_path, RANKRUN_READONLY, RANKRUN_CPU, &first_weights));
    check(rankrun_bundle_load(second_path, RANKRUN_READONLY, RANKRUN_CPU, &second_weights));
    network first = network_bind(first_weights), second = network_bind(second_weights);

    float largest = 0;
    for (int i = 0; i < TENSOR_COUNT; i++) {
        const float *a = first.tensors[i]->data, *b = second.tensors[i]->data;
        for (size_t j = 0; j < first.tensors[i]->nbytes / sizeof *a; j++) {
            float difference = fabsf(a[j] - b[j]);
            if (difference > largest || isnan(difference))
                largest = difference;
        }
    }
    printf("%.2g\n", largest);
    rankrun_bundle_release(first_weights);
    rankrun_bundle_release(second_weights);
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "train") == 0) {
        settings chosen = parse_settings(argc, argv);
        train(&chosen);
    } else if (strcmp(command, "init") == 0 && argc == 3) {
        write_starting_checkpoint(argv[2]);
    } else if (strcmp(command, "compare") == 0 && argc == 4) {
        compare(argv[2], argv[3]);
    } else if (strcmp(command, "--help") == 0) {
        fputs(usage, stdout);
    } else {
        exit_with_usage();
    }
    return EXIT_SUCCESS;
}
