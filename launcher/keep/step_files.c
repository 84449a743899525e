/* Writes and reads a step's files, and the manifest that has each one's size and checksum. */
#include "keep/step_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <zlib.h>

#include "io/json_text.h"
#include "placement/limits.h"

enum {
    BLOCK_BYTES = 1 << 20
};

static phrase file_name(const keep_folder *folder, size_t buffer_index)
{
    phrase name = {KEEP_COMMON_FILE};
    if (buffer_index > 0)
        snprintf(name.text, sizeof name.text, KEEP_OWN_FILE, folder->plan->first_rank + (int)buffer_index - 1);
    return name;
}

/* Returns false with errno set. */
static bool copy_file(int from_fd, int to_fd, uint64_t size_bytes, uint32_t *checksum)
{
    static unsigned char block[BLOCK_BYTES];
    *checksum = 0;
    for (uint64_t done_bytes = 0; done_bytes < size_bytes; done_bytes += sizeof block) {
        size_t block_bytes = size_min(sizeof block, size_bytes - done_bytes);
        if (!io_read_at(from_fd, block, block_bytes, done_bytes) || !io_write_all(to_fd, block, block_bytes))
            return false;
        *checksum = (uint32_t)crc32(*checksum, block, (uInt)block_bytes);
    }
    return true;
}

static int open_in(const char *folder, const char *name, int flags)
{
    file_path path;
    path_join(&path, folder, name);
    return open(path.text, flags | O_CLOEXEC | O_NOCTTY, 0666);
}

/* ---- Writing ---- */

static rankrun_status write_buffer(const char *part, const char *name, const step_buffer *buffer, json_t *files)
{
    uint32_t checksum;
    scoped_fd fd = open_in(part, name, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0 || !copy_file(buffer->fd, fd, buffer->size_bytes, &checksum) || fsync(fd) < 0)
        return error_system("%s", name);
    json_t *entry = json_pack("{sI sI}", "size_bytes", (json_int_t)buffer->size_bytes, "crc32", (json_int_t)checksum);
    return json_object_set_new(files, name, entry) == 0 ? RANKRUN_OK : error_no_memory();
}

static rankrun_status write_manifest(const keep_folder *folder, const char *part, const kept_step *step, json_t *files)
{
    const plan *job = folder->plan;
    json_auto_t *fields =
        json_pack("{si sI sI si si si so so sO}", "version", KEEP_FORMAT_VERSION, "step", (json_int_t)step->number,
                  "repeat", (json_int_t)step->repeat, "node_rank", job->place->node_rank, "node_count",
                  job->place->node_count, "world_size", job->world_size, "written_at", json_utc_time(time(NULL)),
                  "command", json_words(job->settings->command.argv), "files", files);
    size_t size_bytes;
    scoped_free char *text = json_dump_line(fields, &size_bytes);
    if (!text)
        return error_no_memory();
    scoped_fd fd = open_in(part, KEEP_MANIFEST, O_WRONLY | O_CREAT | O_EXCL);
    return fd >= 0 && io_write_all(fd, text, size_bytes) && fsync(fd) == 0 ? RANKRUN_OK : error_system(KEEP_MANIFEST);
}

rankrun_status step_files_write(const keep_folder *folder, const kept_step *step)
{
    file_path part;
    json_auto_t *files = json_object();
    rankrun_status status = folder_begin_part(folder, step->number, &part);
    bool has_common = folder->plan->place->node_rank == 0;
    for (size_t i = has_common ? 0 : 1; i < step->buffer_count && status == RANKRUN_OK; i++) {
        if (step->buffers[i].size_bytes > 0)
            status = write_buffer(part.text, file_name(folder, i).text, &step->buffers[i], files);
    }
    if (status == RANKRUN_OK)
        status = write_manifest(folder, part.text, step, files);
    if (status == RANKRUN_OK)
        status = folder_commit_part(folder, step->number);
    if (status != RANKRUN_OK)
        folder_abandon_part(folder, step->number);
    return status;
}

/* ---- Reading ---- */

static rankrun_status read_buffer(const char *part, const char *name, json_t *entry, const step_buffer *buffer)
{
    json_int_t size_bytes, written_checksum;
    if (json_unpack(entry, "{sI sI}", "size_bytes", &size_bytes, "crc32", &written_checksum) < 0)
        return error_set(RANKRUN_E_INVALID, "the manifest's entry for %s is not what was written", name);
    scoped_fd fd = open_in(part, name, O_RDONLY | O_NONBLOCK);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return error_system("cannot open %s", name);
    if (file.st_size != size_bytes)
        return error_set(RANKRUN_E_INVALID, "%s has %lld bytes, and not the %" JSON_INTEGER_FORMAT " that were written",
                         name, (long long)file.st_size, size_bytes);
    uint64_t available_bytes = limits_available_bytes("");
    if ((uint64_t)size_bytes > available_bytes)
        return error_set(RANKRUN_E_LIMIT, "%s needs %s of memory, and %s is available; raise the memory limit", name,
                         text_bytes((uint64_t)size_bytes).text, text_bytes(available_bytes).text);
    uint32_t checksum;
    if (!copy_file(fd, buffer->fd, (uint64_t)size_bytes, &checksum))
        return error_system("cannot read %s", name);
    return checksum == written_checksum ? RANKRUN_OK
                                        : error_set(RANKRUN_E_INVALID, "%s has changed since it was written", name);
}

/* The ranks may have been spread over the nodes in another way, so each manifest is searched for each of ours. */
static rankrun_status read_part(const keep_folder *folder, const kept_step *step, const json_t *fields,
                                step_findings *found)
{
    json_t *files = json_object_get(fields, "files");
    int node = (int)json_integer_at(fields, "node_rank"), world_size = (int)json_integer_at(fields, "world_size");
    bool has_own = json_object_size(files) > (json_object_get(files, KEEP_COMMON_FILE) ? 1U : 0U);
    bool is_same_size = world_size == folder->plan->world_size;
    if (has_own && !is_same_size)
        found->other_world_size = world_size;
    rankrun_status status = RANKRUN_OK;
    for (size_t i = node == 0 ? 0 : 1; i < (is_same_size ? step->buffer_count : 1) && status == RANKRUN_OK; i++) {
        phrase name = file_name(folder, i);
        json_t *entry = json_object_get(files, name.text);
        if (entry)
            status =
                read_buffer(folder_node_path(folder, step->number, node).text, name.text, entry, &step->buffers[i]);
    }
    return status;
}

static phrase origin_of(const json_t *fields)
{
    phrase command = json_words_text(json_object_get(fields, "command")), told;
    const char *written_at = json_text_at(fields, "written_at");
    snprintf(told.text, sizeof told.text, "written at %.*s by %.320s",
             (int)size_min(strspn(written_at, "0123456789-:TZ"), 32), written_at,
             text_quote(text_cut(command.text, 200)).text);
    return told;
}

rankrun_status step_files_read(const keep_folder *folder, const kept_step *step, step_findings *found)
{
    rankrun_status status = RANKRUN_OK;
    for (int node = 0, node_count = 1; node < node_count && status == RANKRUN_OK; node++) {
        json_auto_t *fields = NULL;
        status = folder_read_manifest(folder, step->number, node, &fields);
        if (status == RANKRUN_OK && node == 0) {
            node_count = (int)json_integer_at(fields, "node_count");
            found->repeat = json_integer_at(fields, "repeat");
            found->origin = origin_of(fields);
        }
        if (status == RANKRUN_OK)
            status = read_part(folder, step, fields, found);
    }
    if (status == RANKRUN_OK)
        return status;
    if (status == RANKRUN_E_LIMIT)
        return error_wrap(status, "cannot restore step %lld", (long long)step->number);
    return error_set(status, "cannot restore step %lld: %s; %s remove %s to go back to the step before",
                     (long long)step->number, rankrun_last_error(),
                     status == RANKRUN_E_UNSUPPORTED ? "upgrade rankrun, or" : "if it is damaged,",
                     text_quote(folder_step_path(folder, step->number).text).text);
}
