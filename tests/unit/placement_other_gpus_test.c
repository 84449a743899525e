/* AMD and Intel GPUs are counted from files laid out as their drivers do. The test's folder stands for the root. */
#include <stdlib.h>

#include "base/scoped.h"
#include "placement/binding.h"
#include "support/harness.h"

static int next_minor = 128;

static int add_render_node(bool is_given)
{
    if (is_given)
        test_write_file(test_format("dev/dri/renderD%d", next_minor), "");
    return next_minor++;
}

static void add_kfd_node(int simd_count, int gfx_version, bool is_given)
{
    static int node;
    test_write_file("dev/kfd", "");
    test_write_file(test_format("sys/class/kfd/kfd/topology/nodes/%d/properties", node++),
                    test_format("cpu_cores_count %d\nsimd_count %d\nsimd_id_base 0\ngfx_target_version %d\n"
                                "drm_render_minor %d\n",
                                simd_count ? 0 : 64, simd_count, gfx_version,
                                simd_count ? add_render_node(is_given) : 0));
}

/* A tile's folder is `tile_prefix` and its number. */
static void add_card(const char *vendor, const char *slot, const char *tile_prefix, int tile_count)
{
    const char *device = test_format("sys/class/drm/renderD%d/device", add_render_node(true));
    test_write_file(test_format("%s/vendor", device), test_format("%s\n", vendor));
    test_write_file(test_format("%s/uevent", device), test_format("DRIVER=x\nPCI_SLOT_NAME=%s\n", slot));
    for (int tile = 0; tile < tile_count; tile++)
        test_write_file(test_format("%s/%s%d/id", device, tile_prefix, tile), "");
}

typedef struct {
    char *variables[3];
    int discrete, integrated;
} sight;

static void assert_sees(gpu_tally (*count)(const char *, char *const *), const sight *sights, size_t sight_count)
{
    for (const sight *each = sights; each < sights + sight_count; each++) {
        gpu_tally seen = count(".", each->variables);
        ck_assert_msg(seen.discrete == each->discrete && seen.integrated == each->integrated, "case %td: %d and %d",
                      each - sights, seen.discrete, seen.integrated);
    }
}

TEST(amd_gpus_are_those_that_the_job_was_given_and_its_variables_leave)
{
    add_kfd_node(0, 0, false);
    for (int i = 0; i < 4; i++)
        add_kfd_node(1216, 90402, i != 1);
    add_kfd_node(4, 100306, true);
    static const sight sights[] = {
        {{NULL}, 3, 1},
        {{"ROCR_VISIBLE_DEVICES=3,0"}, 1, 1},
        {{"ROCR_VISIBLE_DEVICES=GPU-4b2c,GPU-91af"}, 2, 0},
        {{"ROCR_VISIBLE_DEVICES=3,0", "HIP_VISIBLE_DEVICES=1"}, 1, 0},
        {{"HIP_VISIBLE_DEVICES=0, 1", "CUDA_VISIBLE_DEVICES=0"}, 2, 0},
        {{"CUDA_VISIBLE_DEVICES=0,9,1"}, 1, 0},
        {{"HIP_VISIBLE_DEVICES="}, 0, 0},
        {{"HIP_VISIBLE_DEVICES=-1"}, 0, 0},
    };
    assert_sees(other_gpus_count_amd, sights, COUNT_OF(sights));
    ck_assert_int_eq(unlink("dev/kfd"), 0);
    assert_sees(other_gpus_count_amd, &(sight){{NULL}, 0, 0}, 1);
}

TEST(intel_gpus_are_counted_by_tile)
{
    add_card("0x8086", "0000:00:02.0", "drm/card0/gt/gt", 2);
    add_card("0x10de", "0000:17:00.0", "", 0);
    add_card("0x8086", "0000:29:00.0", "drm/card2/gt/gt", 2);
    add_card("0x8086", "0000:3a:00.0", "tile", 2);
    add_card("0x8086", "0000:9a:00.0", "", 0);
    static const sight sights[] = {
        {{NULL}, 5, 1},
        {{"ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"}, 3, 1},
        {{"ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE", "ZE_AFFINITY_MASK=0.0,1.1"}, 2, 0},
        {{"ZE_AFFINITY_MASK=5"}, 0, 1},
        {{"ZE_AFFINITY_MASK=1,2,3", "ONEAPI_DEVICE_SELECTOR=level_zero:0,2"}, 2, 0},
        {{"ONEAPI_DEVICE_SELECTOR=level_zero:gpu", "CUDA_VISIBLE_DEVICES="}, 5, 1},
    };
    assert_sees(other_gpus_count_intel, sights, COUNT_OF(sights));
}

static const struct {
    int nvidia;
    gpu_tally amd, intel;
    int automatic, gpu, xpu; /* 0: refused */
} counts[] = {
    {0, {8, 1}, {0, 0}, 8, 8, 0}, {0, {0, 1}, {12, 0}, 12, 12, 12}, {2, {4, 0}, {0, 1}, 2, 2, 1},
    {0, {0, 0}, {0, 1}, 3, 1, 1}, {0, {0, 0}, {0, 0}, 3, 0, 0},
};

TEST_EACH(ranks_are_counted_from_any_vendors_gpus_but_auto_passes_over_a_laptops_graphics, COUNT_OF(counts))
{
    static machine host;
    static faults found;
    ck_assert(mask_parse("0-2", &host.allowed_cpus));
    host.gpus.count = counts[_i].nvidia;
    host.amd_gpus = counts[_i].amd;
    host.intel_gpus = counts[_i].intel;
    const int asked[] = {RANKS_AUTO, RANKS_GPU, RANKS_XPU};
    const int wanted[] = {counts[_i].automatic, counts[_i].gpu, counts[_i].xpu};
    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        config settings = {.ranks.value = asked[i]};
        ck_assert(binding_parts_needed(&settings) & MACHINE_GPUS);
        found.count = 0;
        int count = binding_count_ranks(&settings, &host, &found);
        ck_assert_int_eq(found.count > 0 ? 0 : count, wanted[i]);
    }
}

TEST(the_probe_finds_them)
{
    add_kfd_node(1216, 90402, true);
    add_card("0x8086", "0000:3a:00.0", "tile", 2);
    ck_assert_int_eq(clearenv(), 0);
    machine host;
    assert_ok(machine_probe_under(".", &(id_mask){0}, MACHINE_GPUS, GPUS_NONE, &host));
    ck_assert(host.amd_gpus.discrete == 1 && host.intel_gpus.discrete == 2);
    machine_free(&host);
}
