/* Reads the exceptions that Python ranks record.
 *
 * An error file is JSON, as torch's @record writes it: "message" is the text, or an object with a "message".
 *
 * The exception log is a memfd of records of one size, each appended in one write: "SESSION PID MONOTONIC_NS TEXT",
 * padded with NULs. TEXT is the exception, and then those that led to it. */
#include "report/exception.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "launcher_api/tensors.h"

/* The message comes before the traceback, so the start of a long file will do. */
#define READ_MAX_BYTES (16 * MIB)

enum {
    MAX_DEPTH = 2,
    RECORD_BYTES = 4096
};

typedef struct {
    const char *text;
    int depth;
} message_search;

static rankrun_status find_message(json_cursor *cursor, const char *key, void *context)
{
    message_search *self = context;
    bool is_message = strcmp(key, "message") == 0;
    if (is_message && cursor_peek(cursor) == '"')
        return cursor_take_string(cursor, &self->text);
    if (is_message && cursor_peek(cursor) == '{' && ++self->depth < MAX_DEPTH)
        return cursor_take_object(cursor, find_message, self);
    return cursor_skip_value(cursor);
}

static phrase quote_first_line(const char *text)
{
    phrase line;
    snprintf(line.text, sizeof line.text, "%.*s", (int)strcspn(text, "\n"), text);
    return text_quote(line.text);
}

phrase exception_read(int error_file_fd)
{
    phrase line = {""};
    struct stat file;
    if (error_file_fd < 0 || fstat(error_file_fd, &file) < 0 || file.st_size == 0)
        return line;
    scoped(arena_free) arena strings = {0};
    scoped(cursor_close) json_cursor cursor = {.strings = &strings};
    message_search found = {0};
    if (cursor_open(&cursor, error_file_fd, 0, size_min((uint64_t)file.st_size, READ_MAX_BYTES)) == RANKRUN_OK)
        cursor_take_object(&cursor, find_message, &found);
    return found.text ? quote_first_line(found.text) : line;
}

uncaught_exception exception_log_find(int log_fd, pid_t session)
{
    struct stat file;
    off_t count = log_fd >= 0 && fstat(log_fd, &file) == 0 ? file.st_size / RECORD_BYTES : 0;
    char record[RECORD_BYTES], *next;
    while (count-- > 0 && io_read_at(log_fd, record, sizeof record, (uint64_t)count * RECORD_BYTES)) {
        record[RECORD_BYTES - 1] = '\0';
        if (strtol(record, &next, 10) != session)
            continue;
        pid_t pid = (pid_t)strtol(next, &next, 10);
        int64_t raised_ns = strtoll(next, &next, 10);
        if (pid > 0 && *next == ' ')
            return (uncaught_exception){pid, lost_peer_is_meant(next), timeout_is_meant(next), raised_ns,
                                        quote_first_line(next + 1)};
    }
    return (uncaught_exception){0};
}
