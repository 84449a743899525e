/* What the launcher and the library say to each other. */
#pragma once

#include "base/error.h"

enum {
    PROTOCOL_VERSION = 1
};

static inline rankrun_status protocol_mismatch(void)
{
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "librankrun %s cannot talk to this rankrun command; use the two from one release",
                     rankrun_version());
}
