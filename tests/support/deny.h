/* Makes system calls fail, in this process and all that it starts. Each returns false if the system has no seccomp
 * filters. Where two rules cover one call, the later decides. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* By number, since older headers lack them. */
enum {
    ADVICE_POPULATE_READ = 22, /* the first that Linux 5.4 does not know */
    ADVICE_POPULATE_WRITE = 23,
    ADVICE_COLLAPSE = 25
};

#define NO_SECCOMP "this system has no seccomp filters"

bool deny_call(uint32_t number, int errno_value);

/* madvise() with that advice or a newer one. */
bool deny_advice_from(uint32_t advice, int errno_value);

bool deny_subreaper(int errno_value);

bool deny_memory_policies(int errno_value);

/* Every call that rankrun must do without. ENOSYS is an old kernel's answer, and EPERM a strict container's. */
bool deny_newer_calls(int errno_value);
