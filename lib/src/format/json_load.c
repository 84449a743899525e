/* Has Jansson parse one value, safely even if an allocation fails.
 *
 * Jansson 2.14 copies each token into a buffer that starts at 16 bytes and doubles. If the buffer fails to grow, it
 * carries on, and overruns the heap or aborts when the token ends. Replacing its allocator would affect every user of
 * Jansson in the process. So a value with a long token is given a string of spaces as its first member, and a lone
 * token is put in an array behind one. That padding grows the buffer to its final size, and if an allocation fails
 * meanwhile, the input is cut off before the padding's closing quote. */
#include "format/json_load.h"

#include <string.h>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

enum {
    FLAGS = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL
};

/* A piece of Jansson's input. A list of them ends with an empty one. */
typedef struct {
    const char *text; /* NULL for spaces */
    size_t size_bytes;
} piece;

/* Never gives bytes of two pieces at once, so a failed allocation is noticed before the next piece starts. */
static size_t feed_pieces(void *buffer, size_t room_bytes, void *context)
{
    piece **next = context, *current = *next;
    size_t size_bytes = errno == ENOMEM ? 0 : size_min(room_bytes, current->size_bytes);
    if (current->text) {
        memcpy(buffer, current->text, size_bytes);
        current->text += size_bytes;
    } else {
        memset(buffer, ' ', size_bytes);
    }
    current->size_bytes -= size_bytes;
    *next += size_bytes > 0 && current->size_bytes == 0;
    return size_bytes;
}

static json_t *load_padded(piece value, size_t longest_token_bytes, json_error_t *fault)
{
    /* The buffer grows only at even lengths, so with an odd one the closing quote is sure to fit. */
    size_t spaces = longest_token_bytes | 1;
    bool is_object = value.text[0] == '{', is_container = is_object || value.text[0] == '[';
    piece pieces[] = {
        {is_object ? "{\"" : "[\"", 2},
        {NULL, spaces},
        {is_object ? "\":0," : "\"  ,", 4},
        {value.text + is_container, value.size_bytes - is_container},
        {"]", !is_container},
        {NULL, 0},
    };
    json_auto_t *padded = json_load_callback(feed_pieces, &(piece *){pieces}, FLAGS, fault);
    fault->position -= (int)(2 + spaces + 4 - is_container);
    return json_incref(is_container ? padded : json_array_get(padded, 1));
}

rankrun_status json_load_value(const char *text, size_t *position, size_t end, size_t longest_token_bytes,
                               json_t **value)
{
    piece input = {text + *position, end - *position};
    json_error_t fault;
    errno = 0;
    *value = longest_token_bytes <= JSON_SHORT_TOKEN_BYTES ? json_loadb(input.text, input.size_bytes, FLAGS, &fault)
                                                           : load_padded(input, longest_token_bytes, &fault);

    /* Jansson reports a failed allocation as a syntax error, or with no message. */
    if (!*value && (errno == ENOMEM || !fault.text[0]))
        return error_no_memory();
    *position += size_min((size_t)fault.position, input.size_bytes);
    if (!*value)
        return error_set(RANKRUN_E_INVALID, "bad JSON at byte %zu: %s", *position, text_quote(fault.text).text);
    return RANKRUN_OK;
}
