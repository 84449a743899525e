/* The probe makes out machines of several nodes. libnuma can read only the real one, so this program replaces the calls
 * that the probe makes. tests/cluster/numa_guest.sh runs the real ones on two nodes. */
#include <numa.h>

#include "base/size.h"
#include "placement/limits.h"
#include "support/harness.h"

enum {
    MOST_NODES = 10
};

typedef struct {
    const char *cpus; /* NULL if there is no such node */
    int memory_gib;
    int distances[MOST_NODES];
} described_node;

/* Each test has a process of its own, and so its own of these. */
static described_node nodes[MOST_NODES];
static machine host;

int numa_max_node(void)
{
    int last = MOST_NODES - 1;
    while (last > 0 && !nodes[last].cpus)
        last--;
    return last;
}

int numa_node_of_cpu(int cpu)
{
    for (int id = 0; id < MOST_NODES; id++) {
        id_mask cpus;
        if (nodes[id].cpus && mask_parse(nodes[id].cpus, &cpus) && mask_has(&cpus, cpu))
            return id;
    }
    return -1;
}

long long numa_node_size64(int node, long long *freep)
{
    (void)freep;
    return nodes[node].cpus ? nodes[node].memory_gib * (long long)GIB : -1;
}

int numa_distance(int node1, int node2)
{
    return nodes[node1].distances[node2];
}

/* The test's folder stands for the root of the file system. */
static void probe(const char *allowed_cpus, const char *allowed_nodes, unsigned parts)
{
    id_mask cpus, allowed;
    ck_assert(mask_parse(allowed_cpus, &cpus) && mask_parse(allowed_nodes, &allowed));
    numa_bitmask_free(numa_nodes_ptr);
    numa_bitmask_free(numa_all_nodes_ptr);
    numa_nodes_ptr = numa_bitmask_alloc(MOST_NODES);
    numa_all_nodes_ptr = numa_bitmask_alloc(MOST_NODES);
    for (int id = 0; id < MOST_NODES; id++) {
        if (nodes[id].cpus)
            numa_bitmask_setbit(numa_nodes_ptr, (unsigned)id);
        if (mask_has(&allowed, id))
            numa_bitmask_setbit(numa_all_nodes_ptr, (unsigned)id);
    }
    assert_ok(machine_probe_under(".", &cpus, parts, GPUS_NONE, &host));
}

static const char *describe_host(void)
{
    FILE *file = fopen("description", "we");
    ck_assert_ptr_nonnull(file);
    machine_print(&host, file);
    ck_assert_int_eq(fclose(file), 0);
    return test_read_file("description");
}

static void write_cpu(int id, const char *siblings, const char *package)
{
    test_write_file(test_format("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id), siblings);
    test_write_file(test_format("sys/devices/system/cpu/cpu%d/topology/physical_package_id", id), package);
}

TEST(an_odd_topology_is_read_and_described)
{
    write_cpu(0, "0,4\n", "0\n");
    write_cpu(4, "0,4\n", "0\n");
    write_cpu(5, "1,5\n", "0\n");
    write_cpu(2, "2,6\n", "1\n");
    write_cpu(3, "3,7\n", "1\n");
    nodes[0] = (described_node){"0-1,4-5", 16, {[0] = 10, [2] = 20, [8] = 30, [9] = 30}};
    nodes[2] = (described_node){"2,6", 0, {[0] = 20, [2] = 10, [8] = 11, [9] = 12}};
    nodes[8] = (described_node){"3,7", 16, {[0] = 15, [2] = 11, [8] = 10, [9] = 30}};
    nodes[9] = (described_node){"", 64, {[0] = 30, [2] = 12, [8] = 30, [9] = 10}};
    test_write_file("proc/meminfo", "MemTotal:       67108864 kB\nMemFree: 1 kB\nSwapTotal:       8388608 kB\n");
    probe("0,2-5", "0,9", MACHINE_TOPOLOGY | MACHINE_MEMORY | MACHINE_QUOTA);
    host.gpus.count = 2;
    host.gpu_nodes[0] = -1;
    const char *description = describe_host();
    ck_assert_str_eq(description, "CPUs allowed: 0,2-5 (4 cores on 2 sockets)\n"
                                  "CPU quota: none\n"
                                  "NUMA node 0: CPUs 0,4-5; 16.0 GiB; cuda:1\n"
                                  "NUMA node 2: CPUs 2; no memory; uses node 9\n"
                                  "NUMA node 8: CPUs 3; 16.0 GiB, not allowed; uses node 0\n"
                                  "NUMA node 9: no allowed CPUs; 64.0 GiB\n"
                                  "memory limit: 72.0 GiB (RAM plus swap)\n");
}

TEST_EACH(memory_stays_on_the_nodes_that_the_caller_bound_it_to, 3)
{
    static const char *const policies[] = {"bind:1", "bind=static:1", "interleave:1"};
    nodes[0] = (described_node){"0", 16, {10, 20}};
    nodes[1] = (described_node){"1", 16, {20, 10}};
    test_write_file("proc/self/numa_maps", test_format("55b2a2eb3000 %s file=/bin/rankrun N1=2\n", policies[_i]));
    probe("0-1", "0-1", MACHINE_TOPOLOGY);
    ck_assert_int_eq(host.nodes[0].memory_node, _i < 2 ? 1 : 0);
    ck_assert_int_eq(host.nodes[1].memory_node, 1);
}

TEST(without_proc_or_sys_there_is_one_node_and_no_limit)
{
    probe("1-2", "0", MACHINE_TOPOLOGY | MACHINE_MEMORY | MACHINE_QUOTA);
    assert_contains(describe_host(), "(2 cores on 1 socket)\nCPU quota: none\nNUMA node 0: CPUs 1-2;");
    ck_assert_int_eq(host.nodes[0].memory_node, 0);
    ck_assert_uint_eq(host.memory_limit_bytes, 0);
    ck_assert_int_eq(limits_count_oom_kills("."), -1);
}
