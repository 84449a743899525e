/* The launcher's own exit statuses. Otherwise it exits as the rank that failed first did. */
#pragma once

enum {
    EXIT_REFUSED = 2, /* before any rank started */
    EXIT_TIMED_OUT = 124,
    EXIT_LAUNCHER_FAILED = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128
};
