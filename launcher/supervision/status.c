/* Joins what the supervisor knows of each rank with what the kernel does. */
#include "supervision/status.h"

#include "inspect/family.h"
#include "io/json_text.h"

enum {
    SAMPLE_LEAST_MS = 200 /* the kernel counts in steps of 10 ms */
};

static int update_sample(cpu_sample *last, const process_info *now, int64_t started_ns)
{
    bool is_first = last->pid != now->pid;
    if (is_first)
        *last = (cpu_sample){.pid = now->pid, .at_ns = started_ns};
    int64_t now_ns = clock_now_ns(), elapsed_ms = (now_ns - last->at_ns) / NS_PER_MS + 1;
    if (is_first || elapsed_ms >= SAMPLE_LEAST_MS)
        *last = (cpu_sample){now->pid, now_ns, now->cpu_ms, (int)((now->cpu_ms - last->cpu_ms) * 100 / elapsed_ms)};
    return last->percent;
}

static json_t *describe_program(const rank_outcome *rank, const process_info *program, cpu_sample *sample)
{
    if (program->pid == 0)
        return json_pack("{ss sn sn sn sn sn}", "state", rank->pid == 0 ? "not started" : "exited", "program_pid",
                         "cpu_percent", "cpu_s", "private_bytes", "shared_bytes");
    process_memory memory = procfs_read_memory(program->pid);
    return json_pack("{ss si si so sI sI}", "state", procfs_state_name(program->state), "program_pid", program->pid,
                     "cpu_percent", update_sample(sample, program, rank->started_ns), "cpu_s",
                     json_seconds(program->cpu_ms * NS_PER_MS), "private_bytes", (json_int_t)memory.private_bytes,
                     "shared_bytes", (json_int_t)memory.shared_bytes);
}

static json_t *describe_rank(const rank_table *ranks, int local_rank, const process_info *program, cpu_sample *sample)
{
    const rank_outcome *rank = &ranks->each[local_rank];
    int64_t progress_ns = ranks_last_progress_ns(ranks, local_rank);
    json_t *place = json_pack("{si si so}", "rank", ranks->attempt->plan->first_rank + local_rank, "local_rank",
                              local_rank, "pid", rank->pid != 0 ? json_integer(rank->pid) : json_null());
    json_t *work =
        json_pack("{so so so}", "idle_s", rank->pid != 0 ? json_seconds(clock_now_ns() - progress_ns) : json_null(),
                  "waits_in", json_text_or_null(ranks_wait_text(ranks, local_rank).text), "last_line",
                  json_text_or_null(output_last_line(ranks->output, local_rank)));
    return json_merge(json_merge(place, describe_program(rank, program, sample)), work);
}

/* A rank that is not running keeps its zeros. */
static rankrun_status find_programs(const rank_table *ranks, process_info *programs)
{
    pid_t *leaders = calloc((size_t)ranks->count, sizeof *leaders);
    if (!leaders)
        return error_no_memory();
    for (int i = 0; i < ranks->count; i++)
        leaders[i] = rank_is_running(&ranks->each[i]) ? ranks->each[i].pid : 0;
    scoped(array_free) array members = {0};
    rankrun_status status = family_list(leaders, (size_t)ranks->count, &members);
    free(leaders);
    for (size_t i = 0; i < members.count; i++) {
        const family_member *member = (family_member *)members.items + i;
        if (member->role == MEMBER_PROGRAM)
            programs[member->leader] = member->info;
    }
    return status;
}

json_t *status_describe_ranks(const rank_table *ranks, cpu_sample *samples)
{
    process_info *programs = calloc((size_t)ranks->count, sizeof *programs);
    json_t *list = programs && find_programs(ranks, programs) == RANKRUN_OK ? json_array() : NULL;
    for (int i = 0; list && i < ranks->count; i++)
        list = json_append(list, describe_rank(ranks, i, &programs[i], &samples[i]));
    free(programs);
    return list;
}
