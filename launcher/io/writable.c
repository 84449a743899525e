/* Checks that a folder is writable by creating an entry in it. access() ignores quotas, a network file system's own
 * rules, and the limits of /proc. */
#include "io/writable.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher_api/base.h"

enum {
    MOST_LINKS = 40 /* as in the kernel */
};

bool writable_folder(const char *folder)
{
    scoped_free char *path = NULL;
    if (asprintf(&path, "%s/.rankrun-XXXXXX", folder) < 0 || !mkdtemp(path))
        return false;
    rmdir(path);
    return true;
}

static bool copy_path(const char *path, char copy[PATH_MAX])
{
    errno = ENAMETOOLONG;
    return memccpy(copy, path, '\0', PATH_MAX) != NULL;
}

/* Creating a file through a dangling symbolic link creates the link's target. */
static bool follow_links(char path[PATH_MAX])
{
    char target[PATH_MAX];
    ssize_t length;
    for (int count = 0; count < MOST_LINKS && (length = readlink(path, target, sizeof target)) > 0; count++) {
        const char *slash = target[0] == '/' ? NULL : strrchr(path, '/');
        size_t kept_bytes = slash ? (size_t)(slash + 1 - path) : 0;
        errno = ENAMETOOLONG;
        if (kept_bytes + (size_t)length >= PATH_MAX)
            return false;
        *(char *)mempcpy(path + kept_bytes, target, (size_t)length) = '\0';
    }
    return true;
}

bool writable_parent(const char *path)
{
    char copy[PATH_MAX];
    if (!copy_path(path, copy) || !follow_links(copy))
        return false;
    char *slash = strrchr(copy, '/');
    if (slash)
        slash[1] = '\0';
    return writable_folder(slash ? copy : ".");
}

bool writable_ancestor(const char *path)
{
    char copy[PATH_MAX], *folder = copy;
    if (!copy_path(path, copy))
        return false;
    for (struct stat unused; lstat(folder, &unused) < 0; folder = dirname(folder)) {
        if (errno != ENOENT || strcmp(folder, ".") == 0)
            return false;
        const char *slash = strrchr(folder, '/');
        errno = ENAMETOOLONG;
        if (strlen(slash ? slash + 1 : folder) > NAME_MAX)
            return false;
    }
    return writable_folder(folder);
}
