/* Prints untrusted text, and gathers text in memory. */
#include "io/safe_text.h"

#include <string.h>

#include "launcher_api/base.h"

void safe_text_print(const char *text, size_t size_bytes, FILE *out)
{
    for (const char *end = text + size_bytes; text < end;) {
        char character[5] = "";
        memcpy(character, text, size_min((size_t)(end - text), sizeof character - 1));
        size_t length = text_is_printable(character) ? text_character_bytes(character) : 0;
        if (length > 0)
            fwrite(character, 1, length, out);
        else
            fputc(*character == '\t' ? ' ' : '?', out);
        text += length > 0 ? length : 1;
    }
}

bool text_stream_open(text_stream *self)
{
    *self = (text_stream){0};
    self->file = open_memstream(&self->text, &self->size_bytes);
    return self->file != NULL;
}

char *text_stream_finish(text_stream *self)
{
    bool has_failed = ferror(self->file);
    if (fclose(self->file) != 0 || has_failed)
        free(memory_take(&self->text));
    return memory_take(&self->text);
}
