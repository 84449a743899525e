/* Finds out whether a folder takes new entries by making one. access() knows nothing of quotas, of a network file
 * system's own rules, or of /proc. */
#include "base/writable.h"

#include <libgen.h>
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

bool writable_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    scoped_free char *folder = slash ? strndup(path, (size_t)(slash + 1 - path)) : strdup(".");
    return folder && writable_folder(folder);
}

bool writable_ancestor(const char *path)
{
    scoped_free char *copy = strdup(path);
    char *folder = copy;
    struct stat unused;
    while (folder && lstat(folder, &unused) < 0) {
        if (errno != ENOENT || strcmp(folder, ".") == 0)
            return false;
        folder = dirname(folder);
    }
    return folder && writable_folder(folder);
}
