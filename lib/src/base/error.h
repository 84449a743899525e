/* Each thread's last error message, which gathers context on its way up the call stack. */
#pragma once

#include <errno.h>

#include "rankrun.h"

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

/* Sets the message and evaluates to `status`. */
#define error_set(status, ...) (error_format(__VA_ARGS__), (rankrun_status)(status))

/* Sets the message to "MESSAGE: what errno means", and evaluates to the status that fits errno. */
#define error_system(...) error_status_of(error_format_errno(__VA_ARGS__))

/* Turns the current message into "CONTEXT: message", and evaluates to `status`. */
#define error_wrap(status, ...) (error_prefix(__VA_ARGS__), (rankrun_status)(status))

#define error_no_memory() error_set(RANKRUN_E_LIMIT, "out of memory")

/* The arguments may include rankrun_last_error(). */
void error_format(const char *format, ...) PRINTF_LIKE(1, 2);
void error_prefix(const char *format, ...) PRINTF_LIKE(1, 2);

/* Returns errno, and leaves it as it was. */
int error_format_errno(const char *format, ...) PRINTF_LIKE(1, 2);

static inline rankrun_status error_status_of(int errno_value)
{
    switch (errno_value) {
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
    case ENOBUFS:
    case EFBIG:
        return RANKRUN_E_LIMIT;
    default:
        return RANKRUN_E_SYSTEM;
    }
}
