/* Plans a job for a machine and a model that exist only as data. */
#include "support/plan_rig.h"

#include <stdlib.h>
#include <string.h>

#include "base/scoped.h"

enum {
    MOST_WORDS = 64
};

static void describe_model(plan_rig *self, const char *description)
{
    size_t most = 1, count = 0;
    for (const char *at = description; *at; at++)
        most += *at == ' ';
    /* One block: the tensors, then the one dimension of each. */
    tensor_info *tensors = calloc(most, sizeof(tensor_info) + sizeof(int64_t));
    const char **targets = calloc(most, sizeof(char *));
    ck_assert(tensors && targets);
    int64_t *dims = (int64_t *)(tensors + most);
    char *rest = test_format("%s", description);
    for (char *word; (word = strtok_r(rest, " ", &rest)); count++) {
        char *mark = strpbrk(word, ":=");
        targets[count] = *mark == '=' ? mark + 1 : NULL;
        dims[count] = *mark == ':' ? strtoll(mark + 1, NULL, 10) : 0;
        *mark = '\0';
        tensors[count] = (tensor_info){word, &dims[count], (uint64_t)dims[count], RANKRUN_U8, 1, (uint32_t)count};
    }
    for (size_t i = 0; i < count; i++) {
        if (!targets[i])
            continue;
        const char *name = tensors[i].name;
        tensors[i] = tensors[tensor_find(tensors, count, targets[i])];
        tensors[i].name = name;
    }
    free(targets);
    self->model = (checkpoint){.tensors = tensors, .tensor_count = count};
    self->has_model = true;
}

plan_rig *plan_rig_create(const char *tensors)
{
    static cpu_info cpus[] = {{0, 0, 0, 0}, {1, 1, 0, 0}, {2, 2, 1, 1}, {3, 3, 1, 1}};
    static node_info nodes[] = {{0, 0, 32 * GIB}, {1, 1, 32 * GIB}};
    static char *no_variables[] = {NULL};
    plan_rig *self = calloc(1, sizeof *self);
    ck_assert(self);
    self->envp = no_variables;
    self->host = (machine){
        .cpus = cpus,
        .cpu_count = COUNT_OF(cpus),
        .nodes = nodes,
        .node_count = COUNT_OF(nodes),
        .memory_limit_bytes = 64 * GIB,
        .memory_limit_source = {"RAM plus swap"},
        .no_gpu_reason = {"there is no NVIDIA driver"},
    };
    ck_assert(mask_parse("0-3", &self->host.allowed_cpus));
    if (tensors)
        describe_model(self, tensors);
    return self;
}

void plan_rig_add_gpus(plan_rig *self, int count)
{
    self->host.gpus.count = count;
    for (int i = 0; i < count; i++) {
        self->host.gpu_nodes[i] = -1;
        self->host.gpus.gpus[i] = (gpu_info){
            .device = {{(uint8_t)(i + 1)}},
            .name = "Test GPU",
            .total_bytes = 16 * GIB,
            .free_bytes = 16 * GIB,
            .peers = UINT64_MAX,
            .has_vmm = true,
        };
    }
}

static void forget_plan(plan_rig *self)
{
    layout_free(&self->layout);
    plan_free(&self->plan);
    cluster_free(&self->place);
    config_free(&self->settings);
    self->found.count = 0;
}

rankrun_status plan_rig_plan(plan_rig *self, const char *ini, const char *flags)
{
    static char *argv[MOST_WORDS];
    forget_plan(self);
    test_write_file("job.ini", ini);
    char *rest = test_format("rankrun --check -c job.ini %s %s", self->has_model ? "--model model" : "", flags);
    int argc = 0;
    while (argc + 1 < MOST_WORDS && (argv[argc] = strtok_r(rest, " ", &rest)))
        argc++;
    rankrun_status status = config_read(argc, argv, self->envp, &self->settings, &self->found);
    if (status == RANKRUN_OK)
        status = cluster_read(&self->settings, self->envp, &self->place, &self->found);
    ck_assert_msg(status == RANKRUN_OK, "%s", plan_rig_faults(self));
    status = plan_make(&self->settings, &self->host, &self->place, &self->plan, &self->found);
    if (status == RANKRUN_OK)
        status =
            layout_make(&self->plan, self->has_model ? &self->model : NULL, &self->host, &self->layout, &self->found);
    return self->found.count > 0 ? error_set(RANKRUN_E_INVALID, "%s", self->found.messages[0]) : status;
}

const char *plan_rig_faults(const plan_rig *self)
{
    const char *text = "";
    for (size_t i = 0; i < size_min(self->found.count, FAULTS_KEPT); i++)
        text = test_format("%s%s\n", text, self->found.messages[i]);
    return text;
}

layout_grant plan_rig_grant(const plan_rig *self, int local_rank, const char *tensor)
{
    long index = tensor_find(self->model.tensors, self->model.tensor_count, tensor);
    ck_assert_int_ge(index, 0);
    return layout_grant_of(&self->layout, plan_class_of(&self->plan, local_rank),
                           self->layout.table.entries[index].group);
}

void plan_rig_free(plan_rig *self)
{
    forget_plan(self);
    free((void *)self->model.tensors);
    free(self);
}
