/* The probe reads cgroups as kernels lay them out, and bindings take hold on this machine. */
#include <numaif.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "placement/binding.h"
#include "placement/limits.h"
#include "support/harness.h"

static machine host;

/* The test's folder stands for the root of the file system. */
static void probe(const char *allowed_cpus, unsigned parts)
{
    id_mask allowed;
    ck_assert(mask_parse(allowed_cpus, &allowed));
    machine_free(&host);
    assert_ok(machine_probe_under(".", &allowed, parts, GPUS_NONE, &host));
}

static void write_meminfo(void)
{
    test_write_file("proc/meminfo", "MemTotal:       67108864 kB\nMemFree: 1 kB\nSwapTotal:       8388608 kB\n");
}

static void write_v2_mount(const char *own_cgroup)
{
    write_meminfo();
    test_write_file("proc/self/cgroup", test_format("0::%s\n", own_cgroup));
    test_write_file("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                                           "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
}

/* A container without a cgroup namespace: its own cgroup is what is mounted. */
static void write_v1_mounts(void)
{
    write_meminfo();
    test_write_file("proc/self/cgroup", "0::/\n5:cpuset:/\n4:memory:/box 1/job\n3:cpu,cpuacct:/box 1\n");
    test_write_file("proc/self/mountinfo", "30 22 0:26 / /cg/unified rw - cgroup2 cgroup2 rw\n"
                                           "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                                           "32 22 0:28 /box\\0401 /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                                           "33 22 0:29 /box /cg/other rw - cgroup cgroup rw,memory\n"
                                           "34 22 0:29 /box\\0401 /cg/memory rw - cgroup cgroup rw,memory\n");
}

static void assert_memory_limit(uint64_t gib, const char *source)
{
    probe("0", MACHINE_MEMORY);
    ck_assert_uint_eq(host.memory_limit_bytes, gib * GIB);
    ck_assert_str_eq(host.memory_limit_source.text, source);
}

TEST(masks_are_read_and_written_as_lists)
{
    id_mask mask;
    static const char *const malformed[] = {"-1", "3-1", "1,", "1 2", "x"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        ck_assert_msg(!mask_parse(malformed[i], &mask), "%s", malformed[i]);
    ck_assert(mask_parse("0-2,63-64,4095-9000", &mask));
    ck_assert_str_eq(mask_text(&mask).text, "0-2,63-64,4095");
    mask = (id_mask){0};
    ck_assert_int_eq(mask_next(&mask, 0), -1);
    for (int id = 0; id < MASK_BITS; id += 2)
        mask_add(&mask, id);
    assert_contains(mask_text(&mask).text, "...");
}

TEST(the_tightest_v2_limit_of_any_ancestor_counts)
{
    write_v2_mount("/slurm/job/step");
    test_write_file("cg/slurm/job/step/memory.max", "max\n");
    test_write_file("cg/slurm/job/step/cpu.max", "max 100000\n");
    assert_memory_limit(72, "RAM plus swap");
    test_write_file("cg/slurm/job/memory.max", "4294967296\n");
    test_write_file("cg/slurm/memory.max", "8589934592\n");
    assert_memory_limit(12, "the limit of cgroup \"/slurm/job\" plus swap");
    test_write_file("cg/slurm/memory.swap.max", "0\n");
    assert_memory_limit(4, "the limit of cgroup \"/slurm/job\"");

    test_write_file("cg/slurm/job/cpu.max", "800000 100000\n");
    test_write_file("cg/cpu.max", "250000 100000\n");
    test_write_file("cpu.max", "100000 100000\n"); /* above the mount point */
    ck_assert_int_eq(limits_quota_cpus("."), 3);
}

TEST(available_memory_is_the_least_room_in_any_cgroup_with_the_page_cache_as_free)
{
    write_v2_mount("/job/step");
    test_write_file("proc/meminfo", "MemAvailable: 1000 kB\nSwapFree: 100 kB\n");
    ck_assert_uint_eq(limits_available_bytes("."), 1100 * KIB);
    test_write_file("cg/job/memory.max", "9000\n");
    test_write_file("cg/job/memory.current", "8000\n");
    test_write_file("cg/job/memory.stat", "inactive_file 300\nactive_file 20\n");
    test_write_file("cg/job/memory.swap.max", "0\n");
    ck_assert_uint_eq(limits_available_bytes("."), 1320);
}

TEST(a_container_with_its_own_namespace_has_its_limit_at_the_top)
{
    write_v2_mount("/");
    test_write_file("cg/memory.swap.max", "0\n");
    assert_memory_limit(64, "RAM plus the swap limit of cgroup \"/\"");
    write_v2_mount("/../elsewhere");
    assert_memory_limit(72, "RAM plus swap");
}

TEST(v1_limits_are_found_under_a_mount_of_the_containers_own_cgroup)
{
    write_v1_mounts();
    test_write_file("cg/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    test_write_file("cg/memory/job/memory.memsw.limit_in_bytes", "9223372036854771712\n");
    assert_memory_limit(72, "RAM plus swap");
    test_write_file("cg/memory/memory.limit_in_bytes", "2147483648\n");
    assert_memory_limit(10, "the limit of cgroup \"/box 1\" plus swap");
    test_write_file("cg/memory/job/memory.memsw.limit_in_bytes", "3221225472\n");
    assert_memory_limit(3, "the limit of cgroup \"/box 1/job\"");

    test_write_file("cg/cpu/cpu.cfs_period_us", "100000\n");
    test_write_file("cg/cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_int_eq(limits_quota_cpus("."), 0);
    test_write_file("cg/cpu/cpu.cfs_quota_us", "50000\n");
    ck_assert_int_eq(limits_quota_cpus("."), 1);
}

TEST(out_of_memory_kills_are_counted_in_the_cgroup_or_else_on_the_machine)
{
    test_write_file("proc/vmstat", "pgfault 99\noom_kill 7\n");
    write_v2_mount("/job/step");
    ck_assert_int_eq(limits_count_oom_kills("."), 7);
    test_write_file("cg/job/memory.events", "oom 5\noom_kill 2\noom_group_kill 1\n");
    ck_assert_int_eq(limits_count_oom_kills("."), 2);
    write_v1_mounts();
    test_write_file("cg/memory/job/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n");
    ck_assert_int_eq(limits_count_oom_kills("."), 3);
}

static int policy_at(void *address)
{
    int mode;
    if (get_mempolicy(&mode, NULL, 0, address, address ? MPOL_F_ADDR : 0) < 0)
        test_skip("this system has no memory policies, or forbids them");
    return mode;
}

TEST(a_binding_takes_hold_of_the_calling_process)
{
    policy_at(NULL);
    assert_ok(machine_probe(MACHINE_TOPOLOGY, GPUS_NONE, &host));
    binding wanted = {.node = host.nodes[0].memory_node};
    mask_add(&wanted.cpus, host.cpus[host.cpu_count - 1].id);
    binding_refusal refusal = binding_apply(&wanted);
    ck_assert_str_eq(binding_refusal_text(refusal).text, "");
    ck_assert_int_eq(policy_at(NULL), MPOL_PREFERRED);
    machine_free(&host);
    assert_ok(machine_probe(0, GPUS_NONE, &host));
    ck_assert_mem_eq(&host.allowed_cpus, &wanted.cpus, sizeof wanted.cpus);
}

TEST(what_the_system_refuses_is_returned_as_a_warning)
{
    policy_at(NULL);
    binding wanted = {.node = MASK_BITS - 1};
    assert_contains(binding_refusal_text(binding_apply(&wanted)).text, "cannot choose the NUMA node");
    mask_add(&wanted.cpus, MASK_BITS - 1);
    assert_contains(binding_refusal_text(binding_apply(&wanted)).text, "cannot bind ranks to their CPUs");
}

TEST(interleaving_leaves_no_policy_on_the_memfd)
{
    policy_at(NULL);
    assert_ok(machine_probe(MACHINE_TOPOLOGY, GPUS_NONE, &host));
    id_mask nodes = {0};
    for (size_t i = 0; i < host.node_count; i++)
        mask_add(&nodes, host.nodes[i].memory_node);
    scoped_fd fd = io_memfd("segment", 8 * MIB);
    void *base = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ck_assert_ptr_ne(base, MAP_FAILED);
    ck_assert_int_eq(binding_interleave(base, 8 * MIB, &nodes).memory_errno, 0);
    ck_assert_int_eq(policy_at(NULL), MPOL_INTERLEAVE);
    ck_assert_int_eq(policy_at(base), MPOL_DEFAULT);
    munmap(base, 8 * MIB);
}
