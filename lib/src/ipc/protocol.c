/* Carries names and errors between the launcher and the library. */
#include "ipc/protocol.h"

#include <stdio.h>

const char *protocol_read_name(const message_head *head, size_t size_bytes)
{
    const char *text = (const char *)(head + 1);
    return size_bytes > sizeof *head && *text && text[size_bytes - sizeof *head - 1] == '\0' ? text : NULL;
}

error_message protocol_error(rankrun_status status)
{
    error_message message = {.head = message_head_of(MESSAGE_ERROR, (int32_t)status)};
    snprintf(message.text, sizeof message.text, "%s", rankrun_last_error());
    return message;
}

rankrun_status protocol_take_error(const void *message, size_t size_bytes)
{
    const error_message *error = message;
    if (size_bytes != sizeof *error || error->head.value <= RANKRUN_OK)
        return protocol_mismatch();
    return error_set((rankrun_status)error->head.value, "%.*s", ERROR_TEXT_BYTES, error->text);
}
