/* Names, lists and removes the steps in keep_dir. */
#include "keep/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "io/files.h"
#include "io/json_text.h"
#include "io/say.h"
#include "io/writable.h"

#define STEP_NAME "step-%08" PRId64
#define NODE_NAME "node-%d"
#define UNFINISHED ".unfinished"

enum {
    STEPS_TO_LEAVE = 2,
    LONE_STEPS_TO_LEAVE = 4,
    LONGEST_PATH_BYTES = PATH_MAX - 128 /* of the folder, so that every path in it fits */
};

static int own_node(const keep_folder *self)
{
    return self->plan->place->node_rank;
}

file_path folder_step_path(const keep_folder *self, int64_t step)
{
    file_path path;
    path_format(&path, "%s/" STEP_NAME, self->path, step);
    return path;
}

static file_path part_path(const keep_folder *self, int64_t step, int node, const char *suffix)
{
    file_path path;
    path_format(&path, "%s/" NODE_NAME "%s", folder_step_path(self, step).text, node, suffix);
    return path;
}

file_path folder_node_path(const keep_folder *self, int64_t step, int node)
{
    return part_path(self, step, node, "");
}

/* The number after the first "-" of a name, or a negative one. The caller checks that it gives the name back. */
static int64_t number_in(const char *name)
{
    const char *dash = strchr(name, '-');
    return dash ? strtoll(dash + 1, NULL, 10) : -1;
}

/* ---- Reading ---- */

static int compare_newest_first(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left < right) - (left > right);
}

static rankrun_status list_steps(const keep_folder *self, array *steps)
{
    DIR *folder = opendir(self->path);
    if (!folder)
        return error_system("cannot list keep_dir %s", text_quote(self->path).text);
    rankrun_status status = RANKRUN_OK;
    for (struct dirent *entry; status == RANKRUN_OK && (entry = readdir(folder));) {
        int64_t step = number_in(entry->d_name);
        char name[32];
        snprintf(name, sizeof name, STEP_NAME, step);
        if (step >= 0 && strcmp(name, entry->d_name) == 0)
            status = array_append(steps, &step, sizeof step);
    }
    closedir(folder);
    sort_items(steps->items, steps->count, sizeof(int64_t), compare_newest_first);
    return status;
}

/* The rank whose `own` has that file name, or -1. */
static int owner_of(const char *name)
{
    char own[64];
    snprintf(own, sizeof own, KEEP_OWN_FILE, (int)number_in(name));
    return strcmp(name, own) == 0 ? (int)number_in(name) : -1;
}

static bool lists_only_own_files(json_t *files, int node, int local_size)
{
    for (void *each = json_object_iter(files); each; each = json_object_iter_next(files, each)) {
        const char *name = json_object_iter_key(each);
        if (strcmp(name, KEEP_COMMON_FILE) == 0 ? node != 0 : owner_of(name) < 0 || owner_of(name) / local_size != node)
            return false;
    }
    return true;
}

rankrun_status folder_read_manifest(const keep_folder *self, int64_t step, int node, json_t **fields)
{
    file_path path;
    path_join(&path, folder_node_path(self, step, node).text, KEEP_MANIFEST);
    scoped_fd fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_system("cannot open " NODE_NAME "/" KEEP_MANIFEST, node);
    json_auto_t *read = json_loadfd(fd, 0, NULL);
    json_int_t version = json_integer_at(read, "version"), own_step;
    int own_node_rank, node_count, world_size;
    if (version > KEEP_FORMAT_VERSION)
        return error_set(RANKRUN_E_UNSUPPORTED, "a newer rankrun wrote it, in format %" JSON_INTEGER_FORMAT, version);
    if (version < 1 ||
        json_unpack(read, "{sI si si si s{}}", "step", &own_step, "node_rank", &own_node_rank, "node_count",
                    &node_count, "world_size", &world_size, "files") < 0 ||
        own_step != step || own_node_rank != node || node_count <= node || world_size < node_count ||
        !lists_only_own_files(json_object_get(read, "files"), node, world_size / node_count))
        return error_set(RANKRUN_E_INVALID, NODE_NAME "/" KEEP_MANIFEST " is not what was written", node);
    *fields = json_incref(read);
    return RANKRUN_OK;
}

static bool has_part(const keep_folder *self, int64_t step, int node)
{
    struct stat unused;
    return stat(folder_node_path(self, step, node).text, &unused) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

typedef enum {
    STEP_UNFINISHED,
    STEP_WHOLE,
    STEP_DAMAGED
} step_state;

static bool agree_on(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Only the manifests are read. A part does not count if it is left from a job of another shape, or from another keep.
 */
static step_state judge_step(const keep_folder *self, int64_t step)
{
    json_auto_t *first = NULL;
    for (int node = 0; node == 0 || node < json_integer_at(first, "node_count"); node++) {
        json_auto_t *fields = NULL;
        if (!has_part(self, step, node))
            return STEP_UNFINISHED;
        if (folder_read_manifest(self, step, node, &fields) != RANKRUN_OK)
            return STEP_DAMAGED;
        if (node == 0)
            first = json_incref(fields);
        else if (!agree_on(first, fields, "node_count") || !agree_on(first, fields, "world_size") ||
                 !agree_on(first, fields, "repeat"))
            return STEP_UNFINISHED;
    }
    return STEP_WHOLE;
}

static file_path lock_path(const keep_folder *self, int node)
{
    file_path path;
    path_format(&path, "%s/." NODE_NAME ".lock", self->path, node);
    return path;
}

int folder_find_absent_node(const keep_folder *self)
{
    for (int node = 0; node < self->plan->place->node_count; node++) {
        if (access(lock_path(self, node).text, F_OK) < 0 && errno == ENOENT)
            return node;
    }
    return -1;
}

/* ---- Removing ---- */

/* Returns whether there was such a subfolder. A link to one is not followed. The manifest goes last, so that a removal
 * which is cut short is taken up again. */
static bool remove_part(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (!folder)
        return false;
    fd_take(&fd);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (owner_of(entry->d_name) >= 0 || strcmp(entry->d_name, KEEP_COMMON_FILE) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    unlinkat(dirfd(folder), KEEP_MANIFEST, 0);
    closedir(folder);
    rmdir(path);
    return true;
}

/* A finished part is ours only if it has a manifest that this release could have written. */
static bool remove_node(const keep_folder *self, int64_t step, int node, bool only_unfinished)
{
    json_auto_t *fields = NULL;
    bool had_unfinished = remove_part(part_path(self, step, node, UNFINISHED).text);
    bool is_due = !only_unfinished && folder_read_manifest(self, step, node, &fields) == RANKRUN_OK;
    return (is_due && remove_part(folder_node_path(self, step, node).text)) || had_unfinished;
}

/* Node 0 also removes the parts of nodes that the job no longer has. */
static void remove_step(const keep_folder *self, int64_t step, bool only_unfinished)
{
    file_path path = folder_step_path(self, step);
    struct stat entry;
    if (lstat(path.text, &entry) < 0 || !S_ISDIR(entry.st_mode))
        return;
    bool was_ours = remove_node(self, step, own_node(self), only_unfinished);
    for (int node = self->plan->place->node_count;
         own_node(self) == 0 && remove_node(self, step, node, only_unfinished); node++)
        was_ours = true;
    if (was_ours)
        rmdir(path.text);
}

int64_t folder_prune(const keep_folder *self)
{
    scoped(array_free) array steps = {0};
    int64_t newest = RANKRUN_NO_STEP;
    int whole_count = 0;
    bool is_alone = folder_find_absent_node(self) >= 0; /* then no step will ever count, and they must not pile up */
    if (list_steps(self, &steps) != RANKRUN_OK)
        return newest;
    for (size_t i = 0; i < steps.count; i++) {
        int64_t step = ((int64_t *)steps.items)[i];
        bool is_left = whole_count < STEPS_TO_LEAVE && judge_step(self, step) == STEP_WHOLE;
        if (is_left && whole_count++ == 0)
            newest = step;
        if (whole_count > 0 || (is_alone && i >= LONE_STEPS_TO_LEAVE))
            remove_step(self, step, is_left);
    }
    return newest;
}

/* ---- Writing ---- */

rankrun_status folder_begin_part(const keep_folder *self, int64_t step, file_path *path)
{
    *path = part_path(self, step, own_node(self), UNFINISHED);
    remove_part(path->text);
    if (!file_create_parents(part_path(self, step, own_node(self), UNFINISHED "/").text))
        return error_system("cannot create its subfolder");
    return RANKRUN_OK;
}

/* Not every file system can sync a folder, and the files are in place by now. */
static void sync_folder(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        fsync(fd);
}

/* A step that was kept again replaces the part that is there: in one move, where the file system has that. */
rankrun_status folder_commit_part(const keep_folder *self, int64_t step)
{
    file_path from = part_path(self, step, own_node(self), UNFINISHED),
              to = folder_node_path(self, step, own_node(self));
    sync_folder(from.text);
    if (renameat2(AT_FDCWD, from.text, AT_FDCWD, to.text, RENAME_EXCHANGE) == 0) {
        remove_part(from.text);
    } else {
        remove_part(to.text);
        if (rename(from.text, to.text) < 0)
            return error_system("cannot put its subfolder in place");
    }
    sync_folder(folder_step_path(self, step).text);
    sync_folder(self->path);
    return RANKRUN_OK;
}

void folder_abandon_part(const keep_folder *self, int64_t step)
{
    remove_step(self, step, true);
}

/* ---- Opening ---- */

static rankrun_status explain_unusable(const char *path)
{
    error_format_errno("cannot write to keep_dir %s", text_quote(path).text);
    return RANKRUN_E_INVALID;
}

rankrun_status folder_check(const char *path)
{
    errno = ENAMETOOLONG;
    return strlen(path) <= LONGEST_PATH_BYTES && writable_ancestor(path) ? RANKRUN_OK : explain_unusable(path);
}

static rankrun_status lock(keep_folder *self)
{
    self->lock_fd = file_create(lock_path(self, own_node(self)).text, O_RDWR);
    if (self->lock_fd < 0)
        return explain_unusable(self->path);
    if (flock(self->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return RANKRUN_OK;
    if (errno == EWOULDBLOCK)
        return error_set(RANKRUN_E_INVALID,
                         "another job is using keep_dir %s; wait for its end, or name another folder",
                         text_quote(self->path).text);
    say(SAY_NOTICE, "keep_dir %s cannot be locked (%s), so see to it that no other job uses it",
        text_quote(self->path).text, strerror(errno));
    return RANKRUN_OK;
}

/* Otherwise the other nodes' parts from this attempt could make a step whole with this node's from an earlier one. */
static rankrun_status set_aside(const keep_folder *self, int64_t step)
{
    json_auto_t *fields = NULL;
    if (folder_read_manifest(self, step, own_node(self), &fields) != RANKRUN_OK ||
        json_integer_at(fields, "node_count") != self->plan->place->node_count)
        return RANKRUN_OK;
    file_path aside = part_path(self, step, own_node(self), UNFINISHED);
    remove_part(aside.text);
    if (rename(folder_node_path(self, step, own_node(self)).text, aside.text) < 0)
        return explain_unusable(folder_step_path(self, step).text);
    say(SAY_NOTICE,
        "%s does not count, since another node's files are not in it; this node's are renamed to " NODE_NAME UNFINISHED,
        text_quote(folder_step_path(self, step).text).text, own_node(self));
    return RANKRUN_OK;
}

rankrun_status folder_open(keep_folder *self, const plan *planned, int64_t *newest_step)
{
    *self = (keep_folder){planned->settings->keep_dir.value, planned, -1};
    *newest_step = RANKRUN_NO_STEP;
    scoped(array_free) array steps = {0};
    rankrun_status status = lock(self);
    if (status == RANKRUN_OK)
        status = list_steps(self, &steps);
    for (size_t i = 0; i < steps.count && status == RANKRUN_OK && *newest_step == RANKRUN_NO_STEP; i++) {
        int64_t step = ((int64_t *)steps.items)[i];
        if (judge_step(self, step) == STEP_UNFINISHED)
            status = set_aside(self, step);
        else
            *newest_step = step;
    }
    return status;
}

void folder_close(keep_folder *self)
{
    if (self->path)
        fd_close(&self->lock_fd);
}
