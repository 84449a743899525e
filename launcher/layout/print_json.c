/* Prints the plan as JSON. Jansson's "o" and *_new() take NULL for a failure, so one check at the top sees them all. */
#include "io/json_text.h"
#include "layout/print.h"

enum {
    PLAN_JSON_VERSION = 1
};

static json_t *mask_json(const id_mask *mask)
{
    json_t *ids = json_array();
    for (int id = mask_next(mask, 0); id >= 0; id = mask_next(mask, id + 1))
        ids = json_append(ids, json_integer(id));
    return ids;
}

static json_t *rank_json(const layout *self, int local_rank)
{
    const plan_class *holder = plan_class_of(self->plan, local_rank);
    const binding *bound = plan_binding_of(self->plan, local_rank);
    const uint64_t *held = self->class_bytes[self->plan->class_of[local_rank]];
    json_t *bytes =
        json_pack("{sI sI sI sI}", "cow", (json_int_t)held[RANKRUN_COW], "clone", (json_int_t)held[RANKRUN_CLONE],
                  "readonly", (json_int_t)held[RANKRUN_READONLY], "shared", (json_int_t)held[RANKRUN_SHARED]);
    json_t *cpus = bound && mask_count(&bound->cpus) > 0 ? mask_json(&bound->cpus) : json_null();
    json_t *node = bound && bound->node >= 0 ? json_integer(bound->node) : json_null();
    return json_pack("{si si si ss so so so}", "rank", self->plan->first_rank + local_rank, "local_rank", local_rank,
                     "class", (int)self->plan->class_of[local_rank], "device", device_text(holder->ordinal).text,
                     "cpus", cpus, "numa_node", node, "bytes", bytes);
}

static json_t *group_json(const layout *self, size_t group, json_t *policy_names)
{
    json_t *policies = json_array();
    for (size_t i = 0; i < self->plan->class_count; i++) {
        size_t index = (size_t)layout_policy(self, &self->plan->classes[i], group) - RANKRUN_COW;
        policies = json_append(policies, json_incref(json_array_get(policy_names, index)));
    }
    return json_pack("{sI so s[]}", "bytes", (json_int_t)self->table.group_bytes[group], "policy_by_class", policies,
                     "tensors");
}

static json_t *groups_json(const layout *self)
{
    /* One string for each policy, however many classes and groups there are. */
    json_t *policy_names = json_array(), *groups = json_array();
    for (int policy = RANKRUN_COW; policy < POLICY_SLOTS; policy++)
        policy_names = json_append(policy_names, json_string(rankrun_policy_name((rankrun_policy)policy)));
    for (size_t group = 0; group < self->group_count; group++)
        groups = json_append(groups, group_json(self, group, policy_names));
    json_decref(policy_names);

    for (size_t i = 0; i < self->table.tensor_count; i++) {
        json_t *names = json_object_get(json_array_get(groups, self->table.entries[i].group), "tensors");
        if (json_array_append_new(names, json_text(table_tensor(&self->table, i).name)) != 0) {
            json_decref(groups);
            return NULL;
        }
    }
    return groups;
}

static json_t *model_json(const layout *self)
{
    if (!self->has_model)
        return json_null();
    return json_pack("{so sI so}", "path", json_text(self->plan->settings->model.value), "tensor_count",
                     (json_int_t)self->table.tensor_count, "groups", groups_json(self));
}

static json_t *memory_json(int ordinal, const memory_use *memory)
{
    json_t *available = memory->available_bytes > 0 ? json_integer((json_int_t)memory->available_bytes) : json_null();
    return json_pack("{ss sI sI sI sI sI sI so}", "device", device_text(ordinal).text, "snapshot_bytes",
                     (json_int_t)memory->snapshot_bytes, "live_bytes", (json_int_t)memory->live_bytes, "clone_bytes",
                     (json_int_t)memory->clone_bytes, "context_bytes", (json_int_t)memory->context_bytes,
                     "needed_bytes", (json_int_t)memory->needed_bytes, "cow_worst_bytes",
                     (json_int_t)memory->cow_worst_bytes, "available_bytes", available);
}

static json_t *rendezvous_json(const cluster *place)
{
    if (!place->rendezvous.backend)
        return json_null();
    return json_pack("{so so si sb}", "backend", json_text(place->rendezvous.backend), "endpoint",
                     json_text(place->rendezvous.endpoint.text), "max_node_count", place->max_node_count,
                     "assigns_node_rank", !place->rendezvous.keeps_place);
}

static json_t *plan_json(const layout *self)
{
    json_t *ranks = json_array(), *memory = json_append(json_array(), memory_json(RANKRUN_CPU, &self->host_memory));
    for (int local_rank = 0; local_rank < self->plan->local_size; local_rank++)
        ranks = json_append(ranks, rank_json(self, local_rank));
    for (int ordinal = 0; ordinal < self->plan->gpu_count; ordinal++) {
        if (self->gpu_memory[ordinal].rank_count > 0)
            memory = json_append(memory, memory_json(ordinal, &self->gpu_memory[ordinal]));
    }
    const char *method = start_method_name((start_method)self->plan->settings->start_method.value);
    return json_pack("{si ss si si si si so so so so}", "version", PLAN_JSON_VERSION, "start_method", method,
                     "world_size", self->plan->world_size, "local_size", self->plan->local_size, "node_count",
                     self->plan->place->node_count, "node_rank", self->plan->place->node_rank, "rendezvous",
                     rendezvous_json(self->plan->place), "ranks", ranks, "memory", memory, "model", model_json(self));
}

rankrun_status layout_print_json(const layout *self, FILE *out)
{
    json_t *document = plan_json(self);
    if (!document)
        return error_no_memory();
    bool is_written = json_dumpf(document, out, JSON_INDENT(2)) == 0 && fputc('\n', out) != EOF;
    rankrun_status status = is_written ? RANKRUN_OK : error_system("cannot print the plan");
    json_decref(document);
    return status;
}
