/* Opens a model's files, tells what kind each is, and notices when one has changed. */
#include "format/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "format/json_cursor.h"
#include "format/safetensors.h"

static checkpoint_file describe(const char *path, const struct stat *status)
{
    /* Unsigned, since a file's time can be set to any year. */
    uint64_t modified_ns = (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec;
    return (checkpoint_file){path, status->st_dev, status->st_ino, (uint64_t)status->st_size, (int64_t)modified_ns};
}

bool file_is_unchanged(const checkpoint_file *file, int fd)
{
    struct stat status;
    if ((fd >= 0 ? fstat(fd, &status) : stat(file->path, &status)) < 0)
        return false;
    checkpoint_file now = describe(file->path, &status);
    return now.device == file->device && now.inode == file->inode && now.size_bytes == file->size_bytes &&
           now.modified_ns == file->modified_ns;
}

static rankrun_status explain_irregular(const struct stat *status)
{
    if (S_ISDIR(status->st_mode))
        return error_set(RANKRUN_E_INVALID, "it is a folder, not a file");
    const char *kind = S_ISFIFO(status->st_mode) ? "pipe" : S_ISSOCK(status->st_mode) ? "socket" : "device";
    return error_set(RANKRUN_E_INVALID, "it is a %s; save the model to a regular file, and name that", kind);
}

static rankrun_status explain_missing(const char *path)
{
    struct stat link;
    if (lstat(path, &link) == 0)
        return error_set(RANKRUN_E_INVALID, "it is a link to a file that does not exist; " FIX_DAMAGED);
    return error_set(RANKRUN_E_INVALID, "no such file or folder");
}

rankrun_status file_open(const char *path, checkpoint_file *file, int *fd)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR ? explain_missing(path) : error_system("cannot open it");
    if (!S_ISREG(status.st_mode))
        return explain_irregular(&status);

    /* The path may have been replaced since stat(), so the descriptor is checked too. */
    scoped_fd opened = (int)TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (opened < 0 || fstat(opened, &status) < 0)
        return error_system("cannot open it");
    if (!S_ISREG(status.st_mode))
        return explain_irregular(&status);
    *file = describe(path, &status);
    *fd = fd_take(&opened);
    return RANKRUN_OK;
}

/* Files that are often mistaken for safetensors, by their first bytes. */
static const struct {
    const char *signature;
    const char *explanation;
} other_formats[] = {
    {"version https://git-lfs", "it is a Git LFS pointer, not the weights; run \"git lfs pull\" in its repository"},
    {"<", "it is an HTML page, as a failed download leaves; download the file itself, logging in if need be"},
    {"PK\x03\x04", "it is a zip archive, as torch.save() writes for .pt and .bin; " FIX_PYTORCH},
    {"\x80\x02", "it is a pickle, as older .pt and .bin files are; " FIX_PYTORCH},
    {"\x80\x03", "it is a pickle, as older .pt and .bin files are; " FIX_PYTORCH},
    {"\x80\x04", "it is a pickle, as older .pt and .bin files are; " FIX_PYTORCH},
    {"\x80\x05", "it is a pickle, as older .pt and .bin files are; " FIX_PYTORCH},
    {"GGUF", "it is a GGUF file; " FIX_GGUF},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
};

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

rankrun_status file_classify(const checkpoint_file *file, int fd, bool *is_json)
{
    char start[512] = {0};
    if (!io_read_at(fd, start, size_min(file->size_bytes, sizeof start - 1), 0))
        return error_system("cannot read it");

    /* The bytes of a header's length can look like another format's signature, so a plausible header wins. */
    uint64_t header_bytes;
    memcpy(&header_bytes, start, sizeof header_bytes);
    char first = *skip_space(start + SAFETENSORS_LENGTH_BYTES);
    bool has_length = file->size_bytes >= SAFETENSORS_LENGTH_BYTES && header_bytes <= UINT32_MAX;
    *is_json = !has_length;
    if (has_length && first == '{')
        return RANKRUN_OK;

    const char *text = skip_space(start + (strncmp(start, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0));
    for (size_t i = 0; i < COUNT_OF(other_formats); i++) {
        /* After a plausible length, a short signature is more likely a coincidence in a damaged header. */
        bool can_match = !has_length || strlen(other_formats[i].signature) >= 4;
        if (can_match && strncmp(text, other_formats[i].signature, strlen(other_formats[i].signature)) == 0)
            return error_set(RANKRUN_E_INVALID, "%s", other_formats[i].explanation);
    }
    if (has_length || *text == '{')
        return RANKRUN_OK;
    if (file->size_bytes < SAFETENSORS_LENGTH_BYTES)
        return error_set(RANKRUN_E_INVALID, "it is %s; " FIX_DAMAGED, file->size_bytes ? "cut off" : "empty");
    return error_set(RANKRUN_E_INVALID, "it is not a safetensors file or a shard index");
}
