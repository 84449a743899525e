/* Replaces a file in one step. The new file has no name while it is written (O_TMPFILE), so a killed process leaves
 * nothing behind. On a file system without O_TMPFILE, such as NFS, it has a hidden temporary name. */
#include "format/replace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scoped.h"
#include "base/wait.h"
#include "format/path.h"

enum {
    MAX_LINKS = 40, /* the kernel's own limit */
    MAX_NAME_TRIES = 100
};

/* Opens the folder of `path` as the new `folder_fd`, relative to the old one, and sets `name`. Overwrites `path`. */
static rankrun_status enter_folder(replacement *self, char *path)
{
    char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!name[0])
        return error_set(RANKRUN_E_INVALID, "it names a folder; add a file name, such as model.safetensors");
    if (strlen(name) > NAME_MAX)
        return error_set(RANKRUN_E_INVALID, "its name is longer than the limit of %d bytes", NAME_MAX);
    memcpy(self->name, name, strlen(name) + 1);
    name[0] = '\0';
    int from = self->folder_fd >= 0 ? self->folder_fd : AT_FDCWD;
    int folder_fd = openat(from, slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 && errno == ENOENT)
        return error_set(RANKRUN_E_INVALID, "its folder does not exist; create it first");
    if (folder_fd < 0)
        return error_system("cannot open its folder");
    fd_close(&self->folder_fd);
    self->folder_fd = folder_fd;
    return RANKRUN_OK;
}

/* Follows links to the real file, which need not exist: then `old` is all zeros. */
static rankrun_status find_target(replacement *self, const char *path, struct stat *old)
{
    file_path next;
    if (path_format(&next, "%s", path) != RANKRUN_OK)
        return RANKRUN_E_INVALID;
    for (int links = 0; links <= MAX_LINKS; links++) {
        rankrun_status status = enter_folder(self, next.text);
        if (status != RANKRUN_OK)
            return status;
        if (fstatat(self->folder_fd, self->name, old, AT_SYMLINK_NOFOLLOW) < 0) {
            *old = (struct stat){0};
            return errno == ENOENT ? RANKRUN_OK : error_system("cannot examine it");
        }
        if (!S_ISLNK(old->st_mode))
            return RANKRUN_OK;

        /* The kernel tries the link first, since it refuses to follow another user's link in a folder such as /tmp. */
        if (fstatat(self->folder_fd, self->name, old, 0) < 0 && errno != ENOENT)
            return error_system("cannot follow the link");
        ssize_t length = readlinkat(self->folder_fd, self->name, next.text, sizeof next.text - 1);
        if (length < 0)
            return error_system("cannot follow the link");
        next.text[length] = '\0';
    }
    errno = ELOOP;
    return error_system("cannot follow the link");
}

static rankrun_status check_replaceable(const replacement *self, const struct stat *old)
{
    if (S_ISDIR(old->st_mode))
        return error_set(RANKRUN_E_INVALID, "it is a folder; add a file name, such as model.safetensors");
    if (!S_ISREG(old->st_mode))
        return error_set(RANKRUN_E_INVALID, "it is a device, pipe or socket; name a regular file");
    if (faccessat(self->folder_fd, self->name, W_OK, 0) < 0 && errno == EACCES)
        return error_set(RANKRUN_E_INVALID, "it is write-protected; choose another name, or change its permissions");
    return RANKRUN_OK;
}

static bool link_as(const replacement *self, const char *name)
{
    return linkat(AT_FDCWD, self->proc_path, self->folder_fd, name, AT_SYMLINK_FOLLOW) == 0;
}

static bool create_as(replacement *self, const char *name, mode_t mode)
{
    self->fd = openat(self->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return self->fd >= 0;
}

/* Puts the new file under an unused hidden name, and creates it with `mode` if it is not open yet. */
static bool take_temporary_name(replacement *self, mode_t mode)
{
    for (int tries = 0; tries < MAX_NAME_TRIES; tries++) {
        snprintf(self->temporary, sizeof self->temporary, ".rankrun-%d-%" PRIx64 ".tmp", getpid(),
                 (uint64_t)clock_now_ns() + (uint64_t)tries);
        if (self->fd >= 0 ? link_as(self, self->temporary) : create_as(self, self->temporary, mode))
            return true;
        if (errno != EEXIST)
            break;
    }
    self->temporary[0] = '\0';
    return false;
}

/* Failures are ignored: only root can change a file's owner, and some file systems have no modes. The file starts
 * private, and the old group's rights never go to another group. */
static void inherit_permissions(int fd, const struct stat *old)
{
    bool same_group = fchown(fd, old->st_uid, old->st_gid) == 0 || fchown(fd, (uid_t)-1, old->st_gid) == 0;
    mode_t mode = old->st_mode & ACCESSPERMS;
    fchmod(fd, same_group ? mode : (mode & ~(mode_t)S_IRWXG) | (mode & S_IRWXO) << 3);
}

rankrun_status replacement_open(replacement *self, const char *path)
{
    *self = (replacement){.fd = -1, .folder_fd = -1};
    struct stat old = {0};
    rankrun_status status = find_target(self, path, &old);
    bool exists = old.st_mode != 0;
    if (status == RANKRUN_OK && exists)
        status = check_replaceable(self, &old);
    if (status != RANKRUN_OK)
        return status;

    mode_t mode = exists ? S_IRUSR | S_IWUSR : DEFFILEMODE;
    self->fd = openat(self->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    snprintf(self->proc_path, sizeof self->proc_path, "/proc/self/fd/%d", self->fd);
    if (self->fd >= 0 && access(self->proc_path, F_OK) < 0)
        fd_close(&self->fd);
    if (self->fd < 0 && !take_temporary_name(self, mode))
        return error_system("cannot create a file in its folder");
    if (exists)
        inherit_permissions(self->fd, &old);
    return RANKRUN_OK;
}

/* The file is in place by now, so a folder that cannot be read or synced is no reason to report a failure. */
static void sync_folder(const replacement *self)
{
    scoped_fd fd = openat(self->folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        fsync(fd);
}

rankrun_status replacement_commit(replacement *self)
{
    if (TEMP_FAILURE_RETRY(fsync(self->fd)) < 0)
        return error_system("cannot write it to disk");

    /* linkat() cannot replace a file, so if one exists, the new file gets a temporary name and is renamed over it. */
    if (!self->temporary[0] && !link_as(self, self->name) && !take_temporary_name(self, 0))
        return error_system("cannot create a file in its folder");
    if (self->temporary[0] && renameat(self->folder_fd, self->temporary, self->folder_fd, self->name) < 0)
        return error_system("cannot put the new file in place");
    self->temporary[0] = '\0';
    sync_folder(self);
    return RANKRUN_OK;
}

void replacement_close(replacement *self)
{
    fd_close(&self->fd);
    if (self->temporary[0])
        unlinkat(self->folder_fd, self->temporary, 0);
    self->temporary[0] = '\0';
    fd_close(&self->folder_fd);
}
