/* What the fuzz targets share: cutting an input up, and passing it as a file. */
#include "fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/text.h"

fuzz_bytes fuzz_text(const char *text)
{
    return (fuzz_bytes){text, strlen(text)};
}

void fuzz_add_words(const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        fuzz_add_word((fuzz_bytes){words, length});
        words += length + strspn(words + length, " ");
    }
}

fuzz_bytes fuzz_take_part(fuzz_bytes *rest)
{
    const char *end = memmem(rest->data, rest->size_bytes, FUZZ_BREAK, strlen(FUZZ_BREAK));
    fuzz_bytes part = {rest->data, end ? (size_t)(end - rest->data) : rest->size_bytes};
    size_t taken_bytes = part.size_bytes + (end ? strlen(FUZZ_BREAK) : 0);
    *rest = (fuzz_bytes){rest->data + taken_bytes, rest->size_bytes - taken_bytes};
    return part;
}

char *fuzz_copy(fuzz_bytes bytes)
{
    char *copy = calloc(1, bytes.size_bytes + 1);
    fuzz_require(copy, "out of memory");
    return memcpy(copy, bytes.data, bytes.size_bytes);
}

size_t fuzz_split_lines(char *text, char **lines, size_t most)
{
    size_t count = 0;
    while (text && *text && count < most)
        lines[count++] = strsep(&text, "\n");
    return count;
}

int fuzz_create_file(int number, fuzz_bytes content)
{
    scoped_fd fd = memfd_create("fuzz", MFD_CLOEXEC);
    fuzz_require(fd >= 0 && io_write_all(fd, content.data, content.size_bytes), strerror(errno));
    fuzz_require(fcntl(fd, F_DUPFD_CLOEXEC, number) == number, "that descriptor is in use");
    return number;
}

void fuzz_require_text(const char *message)
{
    for (const char *at = message; *at; at += text_character_bytes(at)) {
        bool is_control = ((unsigned char)*at < ' ' && *at != '\n') || *at == '\x7f';
        fuzz_require(text_character_bytes(at) > 0 && !is_control, message);
    }
}
