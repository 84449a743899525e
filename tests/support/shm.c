/* Finds what a test leaves in /dev/shm. Where that is the whole system's, other users' entries are not the test's, and
 * neither are those that go away again, such as the ones of an MPI job that is being tested at the same time. */
#include "support/shm.h"

#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "support/harness.h"

enum {
    HANG_TIMEOUT_MS = 30000
};

static bool is_private;
static glob_t earlier;

void shm_isolate(void)
{
    is_private = unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                 mount("tmpfs", "/dev/shm", "tmpfs", 0, "mode=1777") == 0;
}

static glob_t list_entries(void)
{
    glob_t entries = {0};
    glob("/dev/shm/*", GLOB_PERIOD, NULL, &entries);
    return entries;
}

void shm_note_entries(void)
{
    earlier = list_entries();
}

static bool is_new(const char *path)
{
    for (size_t i = 0; i < earlier.gl_pathc; i++) {
        if (strcmp(earlier.gl_pathv[i], path) == 0)
            return false;
    }
    return true;
}

static bool is_ours_and_stays(const char *path)
{
    struct stat entry;
    if (lstat(path, &entry) < 0 || (geteuid() != 0 && entry.st_uid != geteuid()))
        return false;
    scoped_fd removals = inotify_init1(IN_CLOEXEC);
    inotify_add_watch(removals, "/dev/shm", IN_DELETE | IN_MOVED_FROM);
    for (char events[4096]; lstat(path, &entry) == 0;) {
        if (poll(&(struct pollfd){removals, POLLIN, 0}, 1, HANG_TIMEOUT_MS) <= 0 ||
            read(removals, events, sizeof events) < 0)
            return lstat(path, &entry) == 0;
    }
    return false;
}

const char *shm_find_leftover(void)
{
    scoped(globfree) glob_t entries = list_entries();
    for (size_t i = 0; i < entries.gl_pathc; i++) {
        const char *path = entries.gl_pathv[i];
        bool is_drivers = strstr(path, "/cuda.shm.") != NULL; /* NVIDIA's leaves these */
        if (!is_drivers && is_new(path) && (is_private || is_ours_and_stays(path)))
            return test_format("%s", path);
    }
    return NULL;
}
