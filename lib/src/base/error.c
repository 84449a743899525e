/* Each thread's last error message. It has a fixed size, so that reporting an error never needs memory. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MESSAGE_BYTES = 2048
};

static _Thread_local char message[MESSAGE_BYTES];

const char *rankrun_last_error(void)
{
    return message;
}

static void compose(const char *format, va_list arguments, const char *cause, const char *advice)
{
    char text[MESSAGE_BYTES];
    int length = vsnprintf(text, sizeof text, format, arguments);
    if (cause && length >= 0 && length < MESSAGE_BYTES)
        snprintf(text + length, sizeof text - (size_t)length, ": %s%s", cause, advice);
    memcpy(message, text, strlen(text) + 1);
}

void error_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, NULL, "");
    va_end(arguments);
}

void error_prefix(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, message, "");
    va_end(arguments);
}

static const char *advice_for(int errno_value)
{
    if (errno_value == EFBIG)
        return "; raise the limit with \"ulimit -f\"";
    return errno_value == EMFILE || errno_value == ETOOMANYREFS ? "; raise the limit with \"ulimit -n\"" : "";
}

int error_format_errno(const char *format, ...)
{
    int errno_value = errno;
    char meaning[128];
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, strerror_r(errno_value, meaning, sizeof meaning), advice_for(errno_value));
    va_end(arguments);
    errno = errno_value;
    return errno_value;
}
