/* The log files and their folders. */
#include "output/logs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "io/files.h"
#include "io/say.h"
#include "io/writable.h"
#include "launcher_api/base.h"

enum {
    RUN_NAME_BYTES = 200,
    COPY_BYTES = 64 << 10
};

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
        char suffix[16] = "";
        scoped_free char *path = NULL;
        if (number > 1)
            snprintf(suffix, sizeof suffix, "_%d", number);
        if (asprintf(&path, "%s/%s%s", root, name, suffix) < 0)
            return error_no_memory();
        if ((number > 1 || file_create_parents(path)) && mkdir(path, 0777) == 0) {
            self->folder = memory_take(&path);
            return RANKRUN_OK;
        }
        if (errno != EEXIST)
            return explain_no_folder(root, errno);
    }
}

static rankrun_status create_temporary_folder(logs *self, const char *name)
{
    scoped_free char *path = NULL;
    if (asprintf(&path, "%s/rankrun_%s_XXXXXX", temporary_root(), name) < 0)
        return error_no_memory();
    if (!mkdtemp(path))
        return explain_no_folder(NULL, errno);
    self->folder = memory_take(&path);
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
    free(memory_take(&self->folder));
}

static void report_loss(logs *self, const char *consequence)
{
    if (self->lost)
        return;
    self->lost = true;
    const char *cause = strerror(errno);
    say_loss("cannot write the logs in %s: %s; %s", text_quote(self->folder).text, cause, consequence);
}

static void report_failed_write(logs *self)
{
    report_loss(self, "the job runs on, but its logs are incomplete");
}

rankrun_status log_open(logs *run, int local_rank, const char *stream_name, log_file *opened)
{
    scoped_free char *path = NULL;
    int length = local_rank < 0
                     ? asprintf(&path, "%s/template/%s.log", run->folder, stream_name)
                     : asprintf(&path, "%s/attempt_%d/%d/%s.log", run->folder, run->attempt, local_rank, stream_name);
    if (length < 0)
        return error_no_memory();
    int fd = file_create(path, O_RDWR | O_APPEND);
    if (fd >= 0)
        *opened = (log_file){run, memory_take(&path), fd};
    else if (errno == ENOSPC || errno == EDQUOT)
        report_failed_write(run);
    else
        return error_system("cannot create the log %s", text_quote(path).text);
    return RANKRUN_OK;
}

void log_write(const log_file *self, const char *data, size_t size_bytes)
{
    if (self->path && !io_write_all(self->fd, data, size_bytes))
        report_failed_write(self->run);
}

/* A log that was moved aside for a new file has been rotated, and is not missing. */
static bool is_missing(const log_file *self)
{
    struct stat opened;
    return access(self->path, F_OK) < 0 ||
           (fstat(self->fd, &opened) == 0 && opened.st_nlink == 0 && !file_is_at(self->fd, self->path));
}

static bool restore(const log_file *self)
{
    static char block[COPY_BYTES];
    scoped_fd copy = file_create(self->path, O_WRONLY | O_APPEND | O_NONBLOCK);
    if (copy < 0 || lseek(self->fd, 0, SEEK_SET) < 0)
        return false;
    ssize_t got;
    while ((got = read(self->fd, block, sizeof block)) > 0 && io_write_all(copy, block, (size_t)got))
        continue;
    return got == 0 && file_confirm_writes(copy);
}

void log_close(log_file *self)
{
    if (!self->path)
        return;
    if (is_missing(self)) {
        if (!restore(self))
            report_loss(self->run, "they were removed while the job ran, and cannot be put back");
    } else if (!file_confirm_writes(self->fd)) {
        report_loss(self->run, "they are incomplete");
    }
    close(self->fd);
    free(self->path);
    *self = (log_file){0};
}
