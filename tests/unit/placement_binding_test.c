/* Ranks get the CPUs and nodes that they should, on machines of every shape. */
#include "base/size.h"
#include "placement/binding.h"
#include "placement/topology.h"
#include "support/harness.h"

enum {
    MOST_RANKS = 64
};

/* Each test has a process of its own, and so its own of these. */
static cpu_info cpus[256];
static node_info nodes[8];
static machine host = {.cpus = cpus, .nodes = nodes};
static binding_request requests[MOST_RANKS];
static binding results[MOST_RANKS];
static faults found;
static arena memory;

/* With `sibling_gap` above 0, each core has a second thread that many ids further on. */
static void add_node(int id, int first_core, int core_count, int sibling_gap)
{
    nodes[host.node_count++] = (node_info){.id = id, .memory_bytes = GIB, .memory_node = id};
    for (int core = first_core; core < first_core + core_count; core++) {
        for (int thread = 0; thread < (sibling_gap > 0 ? 2 : 1); thread++) {
            int cpu = core + thread * sibling_gap;
            cpus[host.cpu_count++] = (cpu_info){.id = cpu, .core = core, .package = id, .node = id};
            mask_add(&host.allowed_cpus, cpu);
        }
    }
}

static void make_two_sockets(void)
{
    add_node(0, 0, 8, 16);
    add_node(1, 8, 8, 16);
}

static void allow_only(const char *list)
{
    ck_assert(mask_parse(list, &host.allowed_cpus));
    size_t kept = 0;
    for (size_t i = 0; i < host.cpu_count; i++)
        if (mask_has(&host.allowed_cpus, cpus[i].id))
            cpus[kept++] = cpus[i];
    host.cpu_count = kept;
}

static void request_cpus(int rank, const char *list)
{
    static rank_setting settings[MOST_RANKS];
    settings[rank] = (rank_setting){.origin = {ORIGIN_FILE, 10 + rank, "job.ini"}, .kind = RANK_CPUS};
    assert_ok(range_set_parse(&memory, list, &settings[rank].cpus));
    requests[rank].cpus = &settings[rank];
}

static void request_node(int rank, int node)
{
    static rank_setting settings[MOST_RANKS];
    settings[rank] =
        (rank_setting){.origin = {ORIGIN_FILE, 20 + rank, "job.ini"}, .kind = RANK_NUMA_NODE, .number = node};
    requests[rank].numa_node = &settings[rank];
}

/* Each rank's binding, joined by " | ". */
static const char *plan(bind_mode mode, int count)
{
    assert_ok(binding_plan(&host, mode, requests, (size_t)count, results, &found));
    const char *all = "";
    for (int rank = 0; rank < count; rank++)
        all = test_format("%s%s%s", all, rank > 0 ? " | " : "", binding_text(&results[rank]).text);
    return all;
}

static void assert_plan(bind_mode mode, int count, const char *expected)
{
    const char *actual = plan(mode, count);
    ck_assert_str_eq(actual, expected);
}

TEST(without_requests_nothing_is_bound_and_no_topology_is_needed)
{
    assert_plan(BIND_NONE, 2, "not bound | not bound");
    ck_assert_int_eq(results[0].core_count, 0);
}

TEST(ranks_get_whole_cores_with_their_siblings_and_neighbours_share_a_socket)
{
    make_two_sockets();
    assert_plan(BIND_CORES, 4,
                "CPUs 0-3,16-19, node 0 | CPUs 4-7,20-23, node 0 | CPUs 8-11,24-27, node 1 | CPUs 12-15,28-31, node 1");
    ck_assert_int_eq(results[3].core_count, 4);
}

TEST(numa_binding_gives_the_whole_node_but_counts_only_a_share_of_its_cores)
{
    make_two_sockets();
    assert_plan(BIND_NUMA, 3, "CPUs 0-7,16-23, node 0 | CPUs 0-7,16-23, node 0 | CPUs 8-15,24-31, node 1");
    ck_assert_int_eq(results[0].core_count, 4);
    ck_assert_int_eq(results[2].core_count, 8);
}

TEST(shares_of_cores_shrink_to_the_cpu_quota_but_the_cpus_stay)
{
    make_two_sockets();
    host.quota_cpus = 4;
    assert_plan(BIND_CORES, 2, "CPUs 0-7,16-23, node 0 | CPUs 8-15,24-31, node 1");
    ck_assert_int_eq(results[1].core_count, 2);
    plan(BIND_CORES, 8);
    ck_assert_int_eq(results[7].core_count, 1);
}

TEST(each_of_eight_ranks_is_next_to_its_gpu)
{
    make_two_sockets();
    static const int gpu_nodes[] = {1, 1, 0, 0, 1, 1, 0, 0};
    host.gpus.count = 8;
    for (int gpu = 0; gpu < 8; gpu++) {
        host.gpu_nodes[gpu] = gpu_nodes[gpu];
        requests[gpu].gpu = gpu;
    }
    assert_plan(
        BIND_CORES, 8,
        "CPUs 8-9,24-25, node 1 | CPUs 10-11,26-27, node 1 | CPUs 0-1,16-17, node 0 | CPUs 2-3,18-19, node 0 | "
        "CPUs 12-13,28-29, node 1 | CPUs 14-15,30-31, node 1 | CPUs 4-5,20-21, node 0 | CPUs 6-7,22-23, node 0");
    assert_plan(BIND_NONE, 1, "not bound");
}

TEST(a_rank_whose_gpu_has_no_usable_node_goes_where_there_is_room)
{
    add_node(0, 0, 2, 0);
    add_node(1, 2, 2, 0);
    add_node(2, 4, 2, 0);
    allow_only("0-3");
    host.gpus.count = 3;
    host.gpu_nodes[0] = -1;
    host.gpu_nodes[1] = 0;
    host.gpu_nodes[2] = 2;
    requests[1].gpu = 1;
    assert_plan(BIND_CORES, 2, "CPUs 2-3, node 1 | CPUs 0-1, node 0");
    requests[0].gpu = 2;
    assert_plan(BIND_CORES, 2, "CPUs 2-3, node 1 | CPUs 0-1, node 0");
}

TEST(binding_stays_inside_the_allowed_cpus)
{
    make_two_sockets();
    allow_only("2-7,18,24-25");
    assert_plan(BIND_CORES, 4, "CPUs 2-3,18, node 0 | CPUs 4-5, node 0 | CPUs 6-7, node 0 | CPUs 24-25, node 1");
}

TEST(nodes_without_memory_or_cpus_and_gaps_in_the_numbering_are_handled)
{
    add_node(0, 0, 2, 0);
    add_node(8, 64, 2, 0);
    add_node(250, 0, 0, 0);
    nodes[0] = (node_info){.id = 0, .memory_bytes = 0, .memory_node = 8};
    assert_plan(BIND_CORES, 2, "CPUs 0-1, node 8 | CPUs 64-65, node 8");
    request_node(0, 250);
    request_node(1, 0);
    assert_plan(BIND_NONE, 2, "node 250 | CPUs 0-1, node 8");
    assert_plan(BIND_CORES, 2, "CPUs 64-65, node 250 | CPUs 0-1, node 8");
}

TEST(with_more_ranks_than_cores_neighbours_share_a_core)
{
    add_node(0, 0, 2, 2);
    assert_plan(BIND_CORES, 4, "CPUs 0,2, node 0 | CPUs 0,2, node 0 | CPUs 1,3, node 0 | CPUs 1,3, node 0");
    ck_assert_int_eq(results[0].core_count, 1);
}

TEST(named_cpus_are_given_as_named_and_their_cores_kept_from_other_ranks)
{
    add_node(0, 0, 4, 4);
    request_cpus(1, "0,5");
    assert_plan(BIND_CORES, 3, "CPUs 2,6, node 0 | CPUs 0,5, node 0 | CPUs 3,7, node 0");
    ck_assert_int_eq(results[1].core_count, 2);
    assert_plan(BIND_NONE, 2, "not bound | CPUs 0,5, node 0");
}

TEST(other_ranks_still_get_cpus_when_all_were_named)
{
    add_node(0, 0, 2, 0);
    add_node(1, 2, 2, 0);
    request_cpus(0, "0-");
    request_cpus(3, "2-3");
    assert_plan(BIND_CORES, 3, "CPUs 0-3 | CPUs 0-1, node 0 | CPUs 2-3, node 1");
    requests[0].cpus = NULL;
    request_node(0, 1);
    assert_plan(BIND_CORES, 4, "CPUs 2-3, node 1 | CPU 0, node 0 | CPU 1, node 0 | CPUs 2-3, node 1");
}

TEST(a_named_node_beats_the_node_of_the_named_cpus)
{
    make_two_sockets();
    request_cpus(0, "0");
    request_node(0, 1);
    assert_plan(BIND_NUMA, 1, "CPU 0, node 1");
}

TEST(each_cpu_or_node_that_is_not_available_is_refused_with_its_line)
{
    make_two_sockets();
    allow_only("0-11");
    nodes[1].memory_node = 0;
    request_cpus(0, "10-12");
    request_cpus(1, "5000-");
    request_node(2, 1);
    request_node(3, 7);
    ck_assert_int_eq(binding_plan(&host, BIND_NONE, requests, 4, results, &found), RANKRUN_E_INVALID);
    ck_assert_uint_eq(found.count, 4);
    ck_assert_str_eq(found.messages[0], "job.ini:10: CPU 12 is not available; this job may use CPUs 0-11");
    assert_contains(found.messages[1], "job.ini:11: CPU 5000 is not available");
    ck_assert_str_eq(found.messages[2], "job.ini:22: NUMA node 1 is not available; this job may use node 0");
    assert_contains(found.messages[3], "job.ini:23: NUMA node 7");
}

TEST_EACH(on_random_machines_every_rank_has_cores_of_one_node_and_shares_none_while_there_are_enough, 40)
{
    uint64_t seed = (uint64_t)_i;
    int core_count = 0;
    for (int node = 0; node < 1 + _i % 5; node++) {
        int cores = (node == 0) + (int)(test_random(&seed) % 9);
        add_node(3 * node, core_count, cores, _i % 2 * 100);
        core_count += cores;
    }
    for (int count = 1; count <= MOST_RANKS; count++) {
        assert_ok(binding_plan(&host, BIND_CORES, requests, (size_t)count, results, &found));
        int users[256] = {0}, most_users = 0;
        bool all_on_their_node = true;
        for (int rank = 0; rank < count; rank++) {
            const id_mask *own = &results[rank].cpus;
            all_on_their_node &= results[rank].node >= 0 && topology_common_node(&host, own) == results[rank].node;
            for (int cpu = mask_next(own, 0); cpu >= 0; cpu = mask_next(own, cpu + 1))
                most_users = ++users[cpu] > most_users ? users[cpu] : most_users;
        }
        ck_assert(all_on_their_node);
        ck_assert_int_lt((long)(most_users - 1) * core_count, count);
    }
}

static int count_ranks(int ranks)
{
    config settings = {.ranks = {{ORIGIN_FLAG, 0, "--ranks"}, ranks}};
    return binding_count_ranks(&settings, &host, &found);
}

TEST(ranks_are_counted_from_gpus_or_from_the_allowed_cpus_within_the_quota)
{
    make_two_sockets();
    ck_assert_int_eq(count_ranks(100), 100);
    ck_assert_int_eq(count_ranks(RANKS_AUTO), 32);
    host.quota_cpus = 40;
    ck_assert_int_eq(count_ranks(RANKS_CPU), 32);
    host.quota_cpus = 3;
    host.gpus.count = 8;
    ck_assert_int_eq(count_ranks(RANKS_CPU), 3);
    ck_assert_int_eq(count_ranks(RANKS_AUTO), 8);
    ck_assert_int_eq(count_ranks(RANKS_GPU), 8);
    ck_assert_uint_eq(found.count, 0);
}

TEST(a_rank_for_each_gpu_is_refused_with_the_reason_that_there_is_none)
{
    host.no_gpu_reason = (phrase){"no driver"};
    ck_assert_int_eq(count_ranks(RANKS_GPU), 1);
    assert_contains(found.messages[0], "--ranks: ");
    assert_contains(found.messages[0], "no driver");
}

TEST(only_what_a_config_needs_is_probed)
{
    rank_setting setting = {.kind = RANK_DEVICE, .number = DEVICE_CPU};
    config settings = {
        .ranks.value = 4, .device.value = DEVICE_CPU, .rank_settings = &setting, .rank_setting_count = 1};
    ck_assert_uint_eq(binding_parts_needed(&settings), 0);
    setting.number = 1;
    ck_assert_uint_eq(binding_parts_needed(&settings), MACHINE_GPUS);
    setting.kind = RANK_NUMA_NODE;
    ck_assert_uint_eq(binding_parts_needed(&settings), MACHINE_TOPOLOGY | MACHINE_QUOTA);
    settings.model.value = "model.safetensors";
    settings.ranks.value = RANKS_AUTO;
    ck_assert_uint_eq(binding_parts_needed(&settings), MACHINE_ALL);
}
