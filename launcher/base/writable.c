/* Finds out whether a folder takes new entries by making one. access() knows nothing of quotas, of a network file
 * system's own rules, or of /proc. */
#include "base/writable.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scoped.h"

bool writable_folder(const char *folder)
{
    char *path;
    if (asprintf(&path, "%s/.rankrun-XXXXXX", folder) < 0)
        return false;
    bool is_writable = mkdtemp(path) != NULL;
    if (is_writable)
        rmdir(path);
    free(path);
    return is_writable;
}

static bool copy_path(const char *path, size_t length, char copy[PATH_MAX])
{
    errno = ENAMETOOLONG;
    if (length >= PATH_MAX)
        return false;
    *(char *)mempcpy(copy, path, length) = '\0';
    return true;
}

bool writable_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX] = ".";
    return (!slash || copy_path(path, (size_t)(slash + 1 - path), folder)) && writable_folder(folder);
}

bool writable_ancestor(const char *path)
{
    char copy[PATH_MAX], *folder = copy;
    if (!copy_path(path, strlen(path), copy))
        return false;
    for (struct stat unused; lstat(folder, &unused) < 0; folder = dirname(folder)) {
        if (errno != ENOENT || strcmp(folder, ".") == 0)
            return false;
    }
    return writable_folder(folder);
}
