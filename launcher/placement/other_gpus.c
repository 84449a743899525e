/* Lists GPUs as ROCm and Level Zero do, and applies their variables. */
#include "placement/other_gpus.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/environment.h"
#include "launcher_api/base.h"
#include "placement/kernel_file.h"

enum {
    MAX_DEVICES = 128, /* as in torch */
    FIRST_RENDER_MINOR = 128
};

typedef struct {
    int count;
    bool is_integrated[MAX_DEVICES];
} device_list;

static void device_add(device_list *list, bool is_integrated)
{
    if (list->count < MAX_DEVICES)
        list->is_integrated[list->count++] = is_integrated;
}

/* Keeps those that "0,2" names, up to the first entry that names none. A tile, as in "0.1", counts as its card, and a
 * UUID as the device at its place in the list. NULL keeps all. */
static device_list devices_select(device_list all, const char *entries)
{
    if (!entries)
        return all;
    device_list kept = {0};
    for (const char *entry = entries; *entry; entry += strspn(entry, ", ")) {
        long index = strncmp(entry, "GPU-", strlen("GPU-")) == 0 ? kept.count
                     : isdigit((unsigned char)*entry)            ? strtol(entry, NULL, 10)
                                                                 : -1;
        if (index < 0 || index >= all.count)
            break;
        device_add(&kept, all.is_integrated[index]);
        entry += strcspn(entry, ",");
    }
    return kept;
}

static gpu_tally devices_count(device_list list)
{
    int integrated = 0;
    for (int i = 0; i < list.count; i++)
        integrated += list.is_integrated[i];
    return (gpu_tally){list.count - integrated, integrated};
}

/* sysfs shows all the host's GPUs, also in a container that was given only some. */
static bool may_use(const char *root, uint64_t render_minor)
{
    return access(kernel_path_format("%s/dev/dri/renderD%d", root, (int)render_minor).text, R_OK | W_OK) == 0;
}

/* The graphics in Ryzen processors that torch's ROCm builds leave out. MI300A and Ryzen AI are used as GPUs. */
static bool is_amd_graphics(uint64_t gfx_version)
{
    static const uint64_t versions[] = {80001, 90002, 90012, 100103, 100303, 100305, 100306, 100307, 110003};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        if (gfx_version == versions[i])
            return true;
    }
    return false;
}

gpu_tally other_gpus_count_amd(const char *root, char *const *envp)
{
    device_list found = {0};
    bool has_driver = access(kernel_path_format("%s/dev/kfd", root).text, R_OK | W_OK) == 0;
    for (int node = 0; has_driver; node++) {
        kernel_path folder = kernel_path_format("%s/sys/class/kfd/kfd/topology/nodes/%d", root, node);
        if (access(folder.text, F_OK) < 0)
            break;
        /* A CPU has no SIMD units, and the properties of a GPU that the cgroup denies cannot be read. */
        uint64_t simd_count = 0, render_minor = 0, gfx_version = 0;
        kernel_file_number(folder.text, "properties", "simd_count ", &simd_count);
        kernel_file_number(folder.text, "properties", "drm_render_minor ", &render_minor);
        kernel_file_number(folder.text, "properties", "gfx_target_version ", &gfx_version);
        if (simd_count > 0 && may_use(root, render_minor))
            device_add(&found, is_amd_graphics(gfx_version));
    }
    /* Here an empty variable differs from an unset one: it hides every GPU. */
    const char *for_hip = environment_find(envp, "HIP_VISIBLE_DEVICES");
    found = devices_select(found, environment_find(envp, "ROCR_VISIBLE_DEVICES"));
    return devices_count(devices_select(found, for_hip ? for_hip : environment_find(envp, "CUDA_VISIBLE_DEVICES")));
}

static size_t count_matches(kernel_path pattern)
{
    glob_t matches;
    size_t count = glob(pattern.text, GLOB_NOSORT, NULL, &matches) == 0 ? matches.gl_pathc : 0;
    globfree(&matches);
    return count;
}

/* As the xe driver shows them, or else i915. */
static size_t count_tiles(const char *device)
{
    size_t count = count_matches(kernel_path_format("%s/tile[0-9]*", device));
    count = count > 0 ? count : count_matches(kernel_path_format("%s/drm/card*/gt/gt[0-9]*", device));
    return count > 0 ? count : 1;
}

/* Of "level_zero:0,1" or "*:0", the devices. NULL for any form that does not number them. */
static const char *selected_by_oneapi(char *const *envp)
{
    const char *selector = environment_get(envp, "ONEAPI_DEVICE_SELECTOR");
    const char *colon = selector && *selector != '!' ? strchr(selector, ':') : NULL;
    return colon && isdigit((unsigned char)colon[1]) ? colon + 1 : NULL;
}

gpu_tally other_gpus_count_intel(const char *root, char *const *envp)
{
    const char *hierarchy = environment_get(envp, "ZE_FLAT_DEVICE_HIERARCHY");
    bool tiles_are_devices = !hierarchy || strcmp(hierarchy, "COMPOSITE") != 0, has_integrated = false;
    device_list found = {0};
    for (int minor = FIRST_RENDER_MINOR; minor < FIRST_RENDER_MINOR + MAX_DEVICES; minor++) {
        if (!may_use(root, (uint64_t)minor))
            continue;
        kernel_path device = kernel_path_format("%s/sys/class/drm/renderD%d/device", root, minor);
        char vendor[16] = "", slot[32] = "";
        kernel_file_text(device.text, "vendor", "", vendor, sizeof vendor);
        kernel_file_text(device.text, "uevent", "PCI_SLOT_NAME=", slot, sizeof slot);
        if (strcmp(vendor, "0x8086") != 0)
            continue;
        bool is_integrated = strcmp(slot, "0000:00:02.0") == 0; /* Intel's integrated GPU has this slot */
        has_integrated |= is_integrated;
        for (size_t left = is_integrated ? 0 : tiles_are_devices ? count_tiles(device.text) : 1; left > 0; left--)
            device_add(&found, false);
    }
    if (has_integrated) /* Level Zero lists it last */
        device_add(&found, true);
    found = devices_select(found, environment_get(envp, "ZE_AFFINITY_MASK"));
    return devices_count(devices_select(found, selected_by_oneapi(envp)));
}
