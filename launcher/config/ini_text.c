/* Reads a config file into memory as UTF-8 with Unix line ends. */
#include "config/ini_text.h"

#include <fcntl.h>
#include <iconv.h>
#include <string.h>

#include "config/config.h"
#include "launcher_api/base.h"

/* `bytes` has room for one byte past the limit, to detect a file that is too large. */
static rankrun_status bytes_read(const char *path, char *bytes, size_t *size_bytes)
{
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_system("cannot open the config %s", text_quote(path).text);
    while (*size_bytes <= CONFIG_MAX_BYTES) {
        ssize_t got = read(fd, bytes + *size_bytes, CONFIG_MAX_BYTES + 1 - *size_bytes);
        if (got == 0)
            return RANKRUN_OK;
        if (got > 0)
            *size_bytes += (size_t)got;
        else if (errno == EISDIR)
            return error_set(RANKRUN_E_INVALID, "the config %s is a directory; name an INI file",
                             text_quote(path).text);
        else if (errno != EINTR)
            return error_system("cannot read the config %s", text_quote(path).text);
    }
    return error_set(RANKRUN_E_INVALID, "the config %s is over the limit of 1 MiB; is it the right file?",
                     text_quote(path).text);
}

static void line_ends_normalize(char *text)
{
    char *out = text;
    for (const char *at = text; *at; at++) {
        if (*at != '\r')
            *out++ = *at;
        else if (at[1] != '\n')
            *out++ = '\n';
    }
    *out = '\0';
}

static rankrun_status bytes_decode(arena *memory, char *bytes, size_t size_bytes, char **text)
{
    size_t room_bytes = size_bytes * 3 / 2;
    char *end = *text = arena_allocate(memory, room_bytes + 1);
    if (!end)
        return error_no_memory();
    size_t undecoded_bytes = 0;
    if (size_bytes >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0)) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
            return error_system("it is in UTF-16; save it as UTF-8, since iconv cannot convert it here");
        undecoded_bytes = size_bytes;
        iconv(converter, &bytes, &undecoded_bytes, &end, &room_bytes);
        iconv_close(converter);
    } else {
        end = mempcpy(end, bytes, size_bytes);
    }
    if (undecoded_bytes > 0 || end != *text + strlen(*text))
        return error_set(RANKRUN_E_INVALID, "it is not text in UTF-8, or in UTF-16 with a byte-order mark; "
                                            "if it is the right file, save it as UTF-8");
    line_ends_normalize(*text);
    return RANKRUN_OK;
}

rankrun_status ini_text_load(arena *memory, const char *path, char **text)
{
    scoped(arena_free) arena scratch = {0};
    char *bytes = arena_allocate(&scratch, CONFIG_MAX_BYTES + 1);
    size_t size_bytes = 0;
    rankrun_status status = bytes ? bytes_read(path, bytes, &size_bytes) : error_no_memory();
    if (status != RANKRUN_OK)
        return status;
    status = bytes_decode(memory, bytes, size_bytes, text);
    return status == RANKRUN_OK ? status : error_wrap(status, "cannot read the config %s", text_quote(path).text);
}
