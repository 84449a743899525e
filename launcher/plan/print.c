/* Prints the plan for people. */
#include "plan/print.h"

#include <string.h>

#include "plan/plan.h"

enum {
    LISTED_GROUPS = 24
};

phrase device_text(int ordinal)
{
    phrase result = {"cpu"};
    if (ordinal != RANKRUN_CPU)
        snprintf(result.text, sizeof result.text, "cuda:%d", ordinal);
    return result;
}

static phrase bytes_cell(uint64_t bytes)
{
    return bytes > 0 ? text_bytes(bytes) : (phrase){"-"};
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void print_summary(const plan *self, FILE *out)
{
    fprintf(out, "job: %d rank%s", self->world_size, plural((size_t)self->world_size));
    if (self->local_size != self->world_size)
        fprintf(out, ", %d on this node", self->local_size);
    fprintf(out, ", started by %s\n", start_method_name((start_method)self->settings->start_method.value));
    if (self->place->node_count > 1 || self->place->engine != ENGINE_NONE)
        fprintf(out, "place: %s\n", cluster_text(self->place).text);
    if (!self->has_model) {
        fputs("model: none\n", out);
        return;
    }
    uint64_t total_bytes = 0;
    for (size_t group = 0; group < self->group_count; group++)
        total_bytes += self->table.group_bytes[group];
    fprintf(out, "model: %s, %zu tensor%s, %s\n", text_quote(self->settings->model.value).text,
            self->table.tensor_count, plural(self->table.tensor_count), text_bytes(total_bytes).text);
}

static bool rows_are_equal(const plan *self, int a, int b)
{
    const plan_class *first = plan_class_of(self, a), *second = plan_class_of(self, b);
    if (first->ordinal != second->ordinal || memcmp(first->bytes, second->bytes, sizeof first->bytes) != 0)
        return false;
    return !self->bindings || (self->bindings[a].node == self->bindings[b].node &&
                               memcmp(&self->bindings[a].cpus, &self->bindings[b].cpus, sizeof(id_mask)) == 0);
}

static void print_rank_row(const plan *self, int first, int last, FILE *out)
{
    rank_range range = {self->first_rank + first, self->first_rank + last};
    const plan_class *holder = plan_class_of(self, first);
    fprintf(out, "%-11s %-8s", rank_set_text(&(rank_set){&range, 1, range.last}).text,
            device_text(holder->ordinal).text);
    for (int policy = RANKRUN_COW; self->has_model && policy < PLAN_POLICY_SLOTS; policy++)
        fprintf(out, " %10s", bytes_cell(holder->bytes[policy]).text);
    fprintf(out, "  %s\n", self->bindings ? binding_text(&self->bindings[first]).text : "not bound");
}

static void print_ranks(const plan *self, FILE *out)
{
    fprintf(out, "\n%-11s %-8s", "ranks", "device");
    for (int policy = RANKRUN_COW; self->has_model && policy < PLAN_POLICY_SLOTS; policy++)
        fprintf(out, " %10s", rankrun_policy_name((rankrun_policy)policy));
    fputs("  placement\n", out);
    for (int first = 0, last = 0; first < self->local_size; first = ++last) {
        while (last + 1 < self->local_size && rows_are_equal(self, first, last + 1))
            last++;
        print_rank_row(self, first, last, out);
    }
}

/* Prints "readonly on 1-3; shared on 0". */
static void print_holders(const plan *self, size_t group, FILE *out)
{
    rank_range ranges[CONFIG_MAX_RANKS / 2];
    const char *separator = "";
    for (int policy = RANKRUN_COW; policy < PLAN_POLICY_SLOTS; policy++) {
        rank_set holders = {.ranges = ranges};
        for (int local_rank = 0; local_rank < self->local_size; local_rank++) {
            int rank = self->first_rank + local_rank;
            if (plan_policy(self, plan_class_of(self, local_rank), group) != (rankrun_policy)policy)
                continue;
            if (holders.count > 0 && ranges[holders.count - 1].last == rank - 1)
                ranges[holders.count - 1].last = rank;
            else
                ranges[holders.count++] = (rank_range){rank, rank};
        }
        if (holders.count == 0)
            continue;
        fprintf(out, "%s%s on %s", separator, rankrun_policy_name((rankrun_policy)policy),
                rank_set_text(&holders).text);
        separator = "; ";
    }
}

static void print_groups(const plan *self, FILE *out)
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
    for (size_t group = 0; group < row_count; group++) {
        size_t width = strlen(text_quote(rows[group].first_name).text);
        name_width = width > name_width ? width : name_width;
    }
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

static void print_memory_row(const char *label, const plan_memory *memory, FILE *out)
{
    fprintf(out, "%-9s %10s %10s %10s %10s %10s %13s\n", label, bytes_cell(memory->snapshot_bytes).text,
            bytes_cell(memory->live_bytes).text, bytes_cell(memory->clone_bytes).text,
            bytes_cell(memory->needed_bytes).text, bytes_cell(memory->available_bytes).text,
            bytes_cell(memory->cow_worst_bytes).text);
}

static void print_memory(const plan *self, FILE *out)
{
    fprintf(out, "\n%-9s %10s %10s %10s %10s %10s %13s\n", "memory", "snapshot", "live", "clones", "needed",
            "available", "cow may add");
    print_memory_row("host", &self->host_memory, out);
    for (int ordinal = 0; ordinal < self->gpu_count; ordinal++) {
        if (self->gpu_memory[ordinal].rank_count > 0)
            print_memory_row(device_text(ordinal).text, &self->gpu_memory[ordinal], out);
    }
}

void plan_print(const plan *self, FILE *out)
{
    print_summary(self, out);
    print_ranks(self, out);
    if (self->group_count > 0)
        print_groups(self, out);
    if (self->has_model)
        print_memory(self, out);
}
