/* Reads a config file into memory, however an editor saved it. */
#include "config/ini_text.h"

#include <fcntl.h>
#include <string.h>

#include "base/scoped.h"
#include "config/config.h"

/* Reads up to one byte past the limit. */
static rankrun_status bytes_read(const char *path, unsigned char *bytes, size_t *size_bytes)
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

static uint32_t utf16_unit(const unsigned char *bytes, size_t at)
{
    bool big_endian = bytes[0] == 0xfe;
    return big_endian ? (uint32_t)bytes[at] << 8 | bytes[at + 1] : (uint32_t)bytes[at + 1] << 8 | bytes[at];
}

/* Returns the end of the UTF-8, or NULL if the text is cut short. iconv() would need modules that slim images lack. */
static char *utf16_decode(char *out, const unsigned char *bytes, size_t size_bytes)
{
    if (size_bytes % 2 != 0)
        return NULL;
    for (size_t at = 2; at < size_bytes; at += 2) {
        uint32_t code = utf16_unit(bytes, at);
        if (code >= 0xd800 && code <= 0xdfff) {
            at += 2;
            uint32_t low = at < size_bytes ? utf16_unit(bytes, at) : 0;
            if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff)
                return NULL;
            code = 0x10000 + ((code - 0xd800) << 10 | (low - 0xdc00));
        }
        out = text_put_character(out, code);
    }
    return out;
}

static void line_ends_mend(char *text)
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

static rankrun_status bytes_decode(arena *memory, const unsigned char *bytes, size_t size_bytes, char **text)
{
    *text = arena_allocate(memory, size_bytes * 3 / 2 + 1);
    if (!*text)
        return error_no_memory();
    bool is_utf16 = size_bytes >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
    const char *end = is_utf16 ? utf16_decode(*text, bytes, size_bytes) : mempcpy(*text, bytes, size_bytes);
    if (end != *text + strlen(*text))
        return error_set(RANKRUN_E_INVALID, "it is not text in UTF-8, or in UTF-16 with a byte-order mark; "
                                            "if it is the right file, save it as UTF-8");
    line_ends_mend(*text);
    return RANKRUN_OK;
}

rankrun_status ini_text_load(arena *memory, const char *path, char **text)
{
    unsigned char *bytes = malloc(CONFIG_MAX_BYTES + 1);
    if (!bytes)
        return error_no_memory();
    size_t size_bytes = 0;
    rankrun_status status = bytes_read(path, bytes, &size_bytes);
    if (status == RANKRUN_OK) {
        status = bytes_decode(memory, bytes, size_bytes, text);
        if (status != RANKRUN_OK)
            error_prefix("cannot read the config %s", text_quote(path).text);
    }
    free(bytes);
    return status;
}
