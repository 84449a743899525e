/* A rank of the small job. Both check the model and a published bundle, write to them and sum a vector. Rank 0 sends
 * the sums to rank 1, which saves them at the path given. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rankrun.h"

static void require_ok(rankrun_status status)
{
    if (status == RANKRUN_OK)
        return;
    fprintf(stderr, "%s\n", rankrun_last_error());
    exit(EXIT_FAILURE);
}

static void expect(bool is_right, const char *what)
{
    if (is_right)
        return;
    fprintf(stderr, "wrong result: %s\n", what);
    exit(EXIT_FAILURE);
}

static float *checked_values(const rankrun_bundle *model, const char *name, rankrun_policy policy)
{
    const rankrun_tensor *tensor = rankrun_bundle_find(model, name);
    expect(tensor && tensor->policy == policy, name);
    float *values = tensor->data;
    for (size_t i = 0; i < tensor->nbytes / sizeof *values; i++)
        expect(values[i] == (float)i, name);
    return values;
}

static void use_model(rankrun_job *job)
{
    int rank = rankrun_rank(job), peer = 1 - rank;
    rankrun_bundle *model = NULL;
    require_ok(rankrun_model(job, &model));
    checked_values(model, "readonly", RANKRUN_READONLY);
    float *cow = checked_values(model, "cow", rank == 1 ? RANKRUN_CLONE : RANKRUN_COW);
    float *clone = checked_values(model, "clone", RANKRUN_CLONE);
    float *shared = checked_values(model, "shared", RANKRUN_SHARED);
    const rankrun_tensor *tied = rankrun_bundle_find(model, "tied_to_the_tensor_named_cow");
    expect(tied && tied->data == cow, "the tie");

    require_ok(rankrun_barrier(job));
    cow[rank] = clone[rank] = shared[rank] = -1;
    require_ok(rankrun_barrier(job));
    expect(cow[peer] == (float)peer && clone[peer] == (float)peer && shared[peer] == -1, "the peer's writes");
    rankrun_bundle_release(model);
}

static void use_published(rankrun_job *job, const char *name, rankrun_policy held, rankrun_policy policy)
{
    int rank = rankrun_rank(job), peer = 1 - rank;
    rankrun_bundle *bundle = NULL;
    if (rank == 0) {
        const rankrun_spec spec = {"values", RANKRUN_F32, 1, (int64_t[]){3}, (float[]){0, 1, 2}, NULL};
        require_ok(rankrun_bundle_create(&spec, 1, held, RANKRUN_CPU, &bundle));
        require_ok(rankrun_publish(job, name, bundle, (const char *[]){rankrun_policy_name(policy), NULL}, 0));
        rankrun_bundle_release(bundle);
    }
    require_ok(rankrun_lookup(job, name, 0, -1, &bundle));
    float *values = checked_values(bundle, "values", policy);
    require_ok(rankrun_barrier(job));
    values[rank] = -1;
    require_ok(rankrun_barrier(job));
    expect(values[peer] == (policy == RANKRUN_SHARED ? -1 : (float)peer), "the peer's write to a published bundle");
    rankrun_bundle_release(bundle);
}

static void exchange_sums(rankrun_job *job, const char *path)
{
    int32_t sums[] = {rankrun_rank(job), 10, 100};
    require_ok(rankrun_allreduce(job, sums, 3, RANKRUN_I32, RANKRUN_SUM));
    expect(sums[0] == 1 && sums[1] == 20 && sums[2] == 200, "the sums");

    rankrun_bundle *bundle = NULL;
    if (rankrun_rank(job) == 0) {
        const rankrun_spec spec = {"sums", RANKRUN_I32, 1, (int64_t[]){3}, sums, NULL};
        require_ok(rankrun_bundle_create(&spec, 1, RANKRUN_CLONE, RANKRUN_CPU, &bundle));
        require_ok(rankrun_send(job, bundle, 1, RANKRUN_COW, -1));
    } else {
        require_ok(rankrun_recv(job, 0, -1, &bundle));
        require_ok(rankrun_bundle_save(bundle, path));
    }
    rankrun_bundle_release(bundle);
}

int main(int argc, char **argv)
{
    rankrun_job *job = NULL;
    require_ok(rankrun_init(&job));
    const char *greeting = getenv("GREETING");
    expect(argc == 2 && greeting && strcmp(greeting, "hello") == 0, "the arguments and variables");
    expect(rankrun_world_size(job) == 2, "the size of the job");
    use_model(job);
    use_published(job, "as it is", RANKRUN_READONLY, RANKRUN_COW);
    use_published(job, "through the loader", RANKRUN_CLONE, RANKRUN_SHARED);
    exchange_sums(job, argv[1]);
    printf("rank %d is done\n", rankrun_rank(job));
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
