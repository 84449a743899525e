/* Finds this process's cgroup for a controller, and walks up from it. */
#include "placement/cgroup.h"

#include <mntent.h>
#include <stdlib.h>
#include <string.h>

/* A list of controllers has commas between its words, as a mount's options have. */
static bool list_has(char *list, const char *word)
{
    return hasmntopt(&(struct mntent){.mnt_opts = list}, word) != NULL;
}

/* A line is "ID:CONTROLLERS:NAME". The one with no controllers is v2, which has those that no v1 line claims. */
static bool find_name(const char *root, const char *controller, cgroup *result)
{
    FILE *file = kernel_file_open(root, "proc/self/cgroup");
    if (!file)
        return false;
    bool found = false;
    char line[PATH_MAX];
    while ((!found || result->is_v2) && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *name = strsep(&rest, "\n");
        if (name && (controllers[0] == '\0' || list_has(controllers, controller))) {
            result->name = kernel_path_format("%s", name);
            result->is_v2 = controllers[0] == '\0';
            found = true;
        }
    }
    fclose(file);
    return found;
}

/* mountinfo writes a space or a backslash as a backslash and three octal digits. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; out++) {
        bool is_escape = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(is_escape ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : in[0]);
        in += is_escape ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* The part of `name` below the cgroup `top`, which is empty or starts with a slash; NULL if it lies elsewhere. */
static const char *name_below(const char *name, const char *top)
{
    if (strcmp(name, top) == 0)
        return "";
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(name, top, length) != 0 || name[length] != '/')
        return NULL;
    bool outside_namespace = strcmp(name + length, "/..") == 0 || strncmp(name + length, "/../", 4) == 0;
    return outside_namespace ? NULL : name + length;
}

/* A line is "ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS". In a container, TOP may be its own cgroup. */
static bool try_mount(char *line, const char *root, const char *controller, cgroup *result)
{
    char *tail = strstr(line, result->is_v2 ? " - cgroup2 " : " - cgroup ");
    if (!tail)
        return false;
    tail[strcspn(tail, "\n")] = '\0';
    if (!result->is_v2 && !list_has(strrchr(tail, ' ') + 1, controller))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    char *top = strsep(&line, " ");
    char *mount_point = strsep(&line, " ");
    const char *below = mount_point ? name_below(result->name.text, unescape(top)) : NULL;
    if (!below)
        return false;
    result->folder = kernel_path_format("%s%s%s", root, unescape(mount_point), below);
    result->mount_bytes = strlen(root) + strlen(mount_point);
    return true;
}

bool cgroup_find(const char *root, const char *controller, cgroup *result)
{
    FILE *file = find_name(root, controller, result) ? kernel_file_open(root, "proc/self/mountinfo") : NULL;
    if (!file)
        return false;
    bool found = false;
    char *line = NULL;
    size_t capacity_bytes = 0;
    while (!found && getline(&line, &capacity_bytes, file) > 0)
        found = try_mount(line, root, controller, result);
    free(line);
    fclose(file);
    return found;
}

bool cgroup_climb(cgroup *self)
{
    char *folder_end = strrchr(self->folder.text, '/');
    char *name_end = strrchr(self->name.text, '/');
    if (!folder_end || !name_end || (size_t)(folder_end - self->folder.text) < self->mount_bytes)
        return false;
    *folder_end = '\0';
    name_end[name_end == self->name.text ? 1 : 0] = '\0';
    return true;
}
