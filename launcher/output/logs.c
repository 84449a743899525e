/* The log files and their folders. */
#include "output/logs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/say.h"
#include "base/scoped.h"
#include "base/text.h"
#include "base/writable.h"

enum {
    RUN_NAME_BYTES = 200
};

/* Creates each missing folder that comes before a slash in `path`. */
static bool create_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool exists = mkdir(path, 0777) == 0 || errno == EEXIST;
        *slash = '/';
        if (!exists)
            return false;
    }
    return true;
}

static const char *temporary_root(void)
{
    const char *root = getenv("TMPDIR");
    return root && root[0] ? root : P_tmpdir;
}

static rankrun_status explain_no_folder(const char *root, int error)
{
    return error_set(RANKRUN_E_INVALID, "cannot create a log folder in %s: %s; %s --log-dir",
                     text_quote(root ? root : temporary_root()).text, strerror(error),
                     root ? "choose another" : "give a");
}

rankrun_status logs_check(const char *root)
{
    bool is_writable = root ? writable_ancestor(root) : writable_folder(temporary_root());
    return is_writable ? RANKRUN_OK : explain_no_folder(root, errno);
}

static rankrun_status create_run_folder(logs *self, const char *root, const char *name)
{
    /* mkdir() is atomic, so of several runs with one id, on however many nodes, only one gets each name. */
    for (int number = 1;; number++) {
        char suffix[16] = "", *path;
        if (number > 1)
            snprintf(suffix, sizeof suffix, "_%d", number);
        if (asprintf(&path, "%s/%s%s", root, name, suffix) < 0)
            return error_no_memory();
        if ((number > 1 || create_parents(path)) && mkdir(path, 0777) == 0) {
            self->folder = path;
            return RANKRUN_OK;
        }
        int error = errno;
        free(path);
        if (error != EEXIST)
            return explain_no_folder(root, error);
    }
}

static rankrun_status create_temporary_folder(logs *self, const char *name)
{
    char *path;
    if (asprintf(&path, "%s/rankrun_%s_XXXXXX", temporary_root(), name) < 0)
        return error_no_memory();
    if (!mkdtemp(path)) {
        rankrun_status status = explain_no_folder(NULL, errno);
        free(path);
        return status;
    }
    self->folder = path;
    return RANKRUN_OK;
}

rankrun_status logs_open(logs *self, const char *root, const char *run_id)
{
    char name[RUN_NAME_BYTES];
    snprintf(name, sizeof name, "%s", run_id[0] ? run_id : "run");
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    return root ? create_run_folder(self, root, name) : create_temporary_folder(self, name);
}

void logs_close(logs *self)
{
    free(self->folder);
    self->folder = NULL;
}

static void report_loss(logs *self)
{
    if (self->lost)
        return;
    self->lost = true;
    const char *cause = strerror(errno);
    say(SAY_ERROR, "cannot write the logs in %s: %s; the job runs on, but its logs are incomplete",
        text_quote(self->folder).text, cause);
}

rankrun_status logs_create(logs *self, int local_rank, const char *stream_name, int *fd)
{
    char *path;
    int length = local_rank < 0
                     ? asprintf(&path, "%s/template/%s.log", self->folder, stream_name)
                     : asprintf(&path, "%s/attempt_%d/%d/%s.log", self->folder, self->attempt, local_rank, stream_name);
    if (length < 0)
        return error_no_memory();
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    *fd = open(path, flags, 0666);
    if (*fd < 0 && errno == ENOENT && create_parents(path))
        *fd = open(path, flags, 0666);

    rankrun_status status = RANKRUN_OK;
    if (*fd < 0 && (errno == ENOSPC || errno == EDQUOT))
        report_loss(self);
    else if (*fd < 0)
        status = error_system("cannot create the log %s", text_quote(path).text);
    free(path);
    return status;
}

void logs_write(logs *self, int fd, const char *data, size_t size_bytes)
{
    if (!io_write_all(fd, data, size_bytes))
        report_loss(self);
}
