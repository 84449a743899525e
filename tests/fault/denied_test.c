/* A job works where newer system calls are denied, as on an old kernel or in a strict container. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/scoped.h"
#include "small_job.h"
#include "support/deny.h"

static const struct {
    int call_errno;
    int advice_errno;
} systems[] = {{ENOSYS, EINVAL} /* an old kernel */, {EPERM, EPERM} /* a strict container */};

TEST_EACH(a_job_works_without_the_newer_system_calls, COUNT_OF(systems))
{
    if (!deny_newer_calls(systems[_i].call_errno) || !deny_call(SYS_getrandom, systems[_i].call_errno))
        test_skip(NO_SECCOMP);
    ck_assert(syscall(SYS_getrandom, NULL, 0, 0) < 0 && errno == systems[_i].call_errno);
    ck_assert(madvise(NULL, 0, ADVICE_POPULATE_READ) < 0 && errno == systems[_i].advice_errno);

    small_job_write();
    process job = small_job_start(NULL);
    process_finish(&job);
    assert_status(job, 0);
    ck_assert_str_eq(job.err, "");
    const char *flaw = small_job_flaw(&job);
    ck_assert_msg(!flaw, "%s", flaw);
}
