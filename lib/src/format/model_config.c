/* Reads the config.json that transformers keeps beside a model's weights. Other programs use that name too, so a file
 * that does not mention "transformers_weights" may hold anything. */
#include "format/model_config.h"

#include <string.h>

#include "base/scoped.h"
#include "format/files.h"
#include "format/json_cursor.h"
#include "format/safetensors.h"

#define WEIGHTS_KEY "transformers_weights"

static bool leaves_folder(const char *name)
{
    return name[0] == '/' || strncmp(name, "../", strlen("../")) == 0 || strstr(name, "/../");
}

static rankrun_status visit_setting(json_cursor *cursor, const char *key, void *context)
{
    if (strcmp(key, WEIGHTS_KEY) != 0 || cursor_peek(cursor) == 'n') /* null */
        return cursor_skip_unchecked(cursor);
    const char *name = NULL;
    rankrun_status status = cursor_peek(cursor) == '"' ? cursor_take_string(cursor, &name) : RANKRUN_OK;
    if (status != RANKRUN_OK)
        return status;
    if (!name || !name[0] || leaves_folder(name))
        return error_set(RANKRUN_E_INVALID, "\"" WEIGHTS_KEY "\" must name a file inside the model's folder");
    return path_format(context, "%s", name);
}

static rankrun_status parse(int fd, size_t size_bytes, file_path *name)
{
    scoped(cursor_close) json_cursor cursor = {.strings = &cursor.memory};
    rankrun_status status = cursor_open(&cursor, fd, 0, size_bytes);
    if (status != RANKRUN_OK || !strstr(cursor.text, "\"" WEIGHTS_KEY "\""))
        return status;
    return cursor_take_document(&cursor, visit_setting, name);
}

rankrun_status model_config_find_weights(const char *folder, file_path *name)
{
    name->text[0] = '\0';
    file_path path;
    checkpoint_file file;
    scoped_fd fd = -1;
    if (path_join(&path, folder, "config.json") != RANKRUN_OK || access(path.text, R_OK) < 0)
        return RANKRUN_OK;
    rankrun_status status = file_open(path.text, &file, &fd);
    if (status == RANKRUN_E_INVALID) /* it is no regular file */
        return RANKRUN_OK;
    if (status == RANKRUN_OK && file.size_bytes <= SAFETENSORS_MAX_HEADER_BYTES)
        status = parse(fd, file.size_bytes, name);
    return status == RANKRUN_OK ? status : error_wrap(status, "its config.json");
}
