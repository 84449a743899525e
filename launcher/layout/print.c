/* Prints the plan for people. */
#include "layout/print.h"

#include <string.h>

enum {
    LISTED_GROUPS = 24
};

static phrase bytes_cell(uint64_t bytes)
{
    return bytes > 0 ? text_bytes(bytes) : (phrase){"-"};
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void print_summary(const layout *self, FILE *out)
{
    fprintf(out, "job: %d rank%s", self->plan->world_size, plural((size_t)self->plan->world_size));
    if (self->plan->local_size != self->plan->world_size)
        fprintf(out, ", %d on this node", self->plan->local_size);
    fprintf(out, ", started by %s\n", start_method_name((start_method)self->plan->settings->start_method.value));
    if (self->plan->place->node_count > 1 || self->plan->place->engine != ENGINE_NONE)
        fprintf(out, "place: %s\n", cluster_text(self->plan->place).text);
    if (!self->has_model) {
        fputs("model: none\n", out);
        return;
    }
    uint64_t total_bytes = 0;
    for (size_t group = 0; group < self->group_count; group++)
        total_bytes += self->table.group_bytes[group];
    fprintf(out, "model: %s, %zu tensor%s, %s\n", text_quote(self->plan->settings->model.value).text,
            self->table.tensor_count, plural(self->table.tensor_count), text_bytes(total_bytes).text);
}

static bool rows_are_equal(const layout *self, int a, int b)
{
    uint32_t first = self->plan->class_of[a], second = self->plan->class_of[b];
    if (self->plan->classes[first].ordinal != self->plan->classes[second].ordinal ||
        memcmp(self->class_bytes[first], self->class_bytes[second], sizeof *self->class_bytes) != 0)
        return false;
    return !self->plan->bindings ||
           (self->plan->bindings[a].node == self->plan->bindings[b].node &&
            memcmp(&self->plan->bindings[a].cpus, &self->plan->bindings[b].cpus, sizeof(id_mask)) == 0);
}

static void print_rank_row(const layout *self, int first, int last, FILE *out)
{
    id_range range = {self->plan->first_rank + first, self->plan->first_rank + last};
    const plan_class *holder = plan_class_of(self->plan, first);
    fprintf(out, "%-11s %-8s", range_set_text(&(range_set){&range, 1, range.last}).text,
            device_text(holder->ordinal).text);
    for (int policy = RANKRUN_COW; self->has_model && policy < POLICY_SLOTS; policy++)
        fprintf(out, " %10s", bytes_cell(self->class_bytes[self->plan->class_of[first]][policy]).text);
    fprintf(out, "  %s\n", self->plan->bindings ? binding_text(&self->plan->bindings[first]).text : "not bound");
}

static void print_ranks(const layout *self, FILE *out)
{
    fprintf(out, "\n%-11s %-8s", "ranks", "device");
    for (int policy = RANKRUN_COW; self->has_model && policy < POLICY_SLOTS; policy++)
        fprintf(out, " %10s", rankrun_policy_name((rankrun_policy)policy));
    fputs("  placement\n", out);
    for (int first = 0, last = 0; first < self->plan->local_size; first = ++last) {
        while (last + 1 < self->plan->local_size && rows_are_equal(self, first, last + 1))
            last++;
        print_rank_row(self, first, last, out);
    }
}

/* Prints "readonly on 1-3; shared on 0". */
static void print_holders(const layout *self, size_t group, FILE *out)
{
    id_range ranges[CONFIG_MAX_RANKS / 2];
    const char *separator = "";
    for (int policy = RANKRUN_COW; policy < POLICY_SLOTS; policy++) {
        range_set holders = {.ranges = ranges};
        for (int local_rank = 0; local_rank < self->plan->local_size; local_rank++) {
            int rank = self->plan->first_rank + local_rank;
            if (layout_policy(self, plan_class_of(self->plan, local_rank), group) == (rankrun_policy)policy)
                range_set_append(&holders, rank);
        }
        if (holders.count == 0)
            continue;
        fprintf(out, "%s%s on %s", separator, rankrun_policy_name((rankrun_policy)policy),
                range_set_text(&holders).text);
        separator = "; ";
    }
}

static void print_groups(const layout *self, FILE *out)
{
    struct {
        size_t tensor_count;
        const char *first_name;
    } rows[LISTED_GROUPS] = {0};
    for (size_t i = 0; i < self->table.tensor_count; i++) {
        uint32_t group = self->table.entries[i].group;
        if (group < LISTED_GROUPS && rows[group].tensor_count++ == 0)
            rows[group].first_name = table_tensor(&self->table, i).name;
    }
    size_t row_count = size_min(self->group_count, LISTED_GROUPS), name_width = strlen("first");
    for (size_t group = 0; group < row_count; group++)
        name_width = size_max(name_width, strlen(text_quote(rows[group].first_name).text));
    fprintf(out, "\n%-7s %10s  %-*s  policy and ranks\n", "tensors", "size", (int)name_width, "first");
    for (size_t group = 0; group < row_count; group++) {
        fprintf(out, "%-7zu %10s  %-*s  ", rows[group].tensor_count, text_bytes(self->table.group_bytes[group]).text,
                (int)name_width, text_quote(rows[group].first_name).text);
        print_holders(self, group, out);
        fputc('\n', out);
    }
    if (self->group_count > row_count)
        fprintf(out, "... %zu groups in all; --dry-run --json lists them\n", self->group_count);
}

static void print_memory_row(const char *label, const memory_use *memory, FILE *out)
{
    fprintf(out, "%-9s %10s %10s %10s %10s %10s %13s\n", label, bytes_cell(memory->snapshot_bytes).text,
            bytes_cell(memory->live_bytes).text, bytes_cell(memory->clone_bytes).text,
            bytes_cell(memory->needed_bytes).text, bytes_cell(memory->available_bytes).text,
            bytes_cell(memory->cow_worst_bytes).text);
}

static void print_memory(const layout *self, FILE *out)
{
    fprintf(out, "\n%-9s %10s %10s %10s %10s %10s %13s\n", "memory", "snapshot", "live", "clones", "needed",
            "available", "cow may add");
    print_memory_row("host", &self->host_memory, out);
    for (int ordinal = 0; ordinal < self->plan->gpu_count; ordinal++) {
        if (self->gpu_memory[ordinal].rank_count > 0)
            print_memory_row(device_text(ordinal).text, &self->gpu_memory[ordinal], out);
    }
    if (self->plan->gpu_count > 0)
        fputs("what a GPU needs includes an estimate for CUDA's context in each process\n", out);
}

void layout_print(const layout *self, FILE *out)
{
    print_summary(self, out);
    print_ranks(self, out);
    if (self->group_count > 0)
        print_groups(self, out);
    if (self->has_model)
        print_memory(self, out);
}
