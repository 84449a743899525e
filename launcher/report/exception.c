/* An error file is JSON, as torch's @record writes it: "message" is the text, or an object with a "message". */
#include "report/exception.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "format/members.h"

/* The message comes before the traceback, so the start of a long file will do. */
#define READ_MAX_BYTES (16 * MIB)

enum {
    MAX_DEPTH = 2
};

typedef struct {
    const char *text;
    int depth;
} search;

static rankrun_status find_message(json_cursor *cursor, const char *key, void *context)
{
    search *self = context;
    bool is_message = strcmp(key, "message") == 0;
    if (is_message && cursor_peek(cursor) == '"')
        return cursor_take_string(cursor, &self->text);
    if (is_message && cursor_peek(cursor) == '{' && ++self->depth < MAX_DEPTH)
        return cursor_take_object(cursor, find_message, self);
    return cursor_skip_value(cursor);
}

phrase exception_read(int error_file_fd)
{
    phrase line = {""};
    struct stat file;
    if (error_file_fd < 0 || fstat(error_file_fd, &file) < 0 || file.st_size == 0)
        return line;
    size_t size_bytes = size_min((uint64_t)file.st_size, READ_MAX_BYTES);
    scoped_free char *json = malloc(size_bytes);
    scoped(pool_release) pool strings = {0};
    search found = {0};
    if (json && io_read_at(error_file_fd, json, size_bytes, 0))
        cursor_take_object(&(json_cursor){json, size_bytes, 0, &strings}, find_message, &found);
    if (!found.text)
        return line;
    snprintf(line.text, sizeof line.text, "%.*s", (int)strcspn(found.text, "\n"), found.text);
    return text_quote(line.text);
}
