/* A job works where newer system calls are denied, as on an old kernel or in a strict container. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/scoped.h"
#include "small_job.h"

/* By number, since older headers lack them. From 424 on, every architecture numbers its calls alike. */
enum {
    FIRST_NEWER_CALL = 424,  /* pidfd_send_signal(); later come pidfd_open(), close_range() and faccessat2() */
    CLONE3_CALL = 435,       /* glibc falls back from it only on ENOSYS, so that is what containers answer */
    FACCESSAT2_CALL = 439,   /* likewise */
    FIRST_NEWER_ADVICE = 22, /* MADV_POPULATE_READ; later come MADV_POPULATE_WRITE and MADV_COLLAPSE */
};

static const uint32_t optional_calls[] = {SYS_mbind, SYS_set_mempolicy, SYS_get_mempolicy, SYS_getrandom};

/* Fails a call, in this process and all that it starts, if its number equals (BPF_JEQ) or reaches (BPF_JGE) `number`
 * and its third argument is at least `least_argument`. Of two such filters, the later decides. */
static void deny(uint16_t comparison, uint32_t number, uint32_t least_argument, int errno_value)
{
    const uint32_t low_word_offset = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | comparison | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)offsetof(struct seccomp_data, args[2]) + low_word_offset),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least_argument, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)errno_value),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}) < 0)
        test_skip("this system has no seccomp filters");
}

static const struct {
    int call_errno;
    int advice_errno;
} systems[] = {{ENOSYS, EINVAL} /* an old kernel */, {EPERM, EPERM} /* a strict container */};

TEST_EACH(a_job_works_without_the_newer_system_calls, COUNT_OF(systems))
{
    deny(BPF_JGE, FIRST_NEWER_CALL, 0, systems[_i].call_errno);
    deny(BPF_JEQ, CLONE3_CALL, 0, ENOSYS);
    deny(BPF_JEQ, FACCESSAT2_CALL, 0, ENOSYS);
    deny(BPF_JEQ, SYS_madvise, FIRST_NEWER_ADVICE, systems[_i].advice_errno);
    for (size_t i = 0; i < COUNT_OF(optional_calls); i++)
        deny(BPF_JEQ, optional_calls[i], 0, systems[_i].call_errno);
    ck_assert(syscall(SYS_getrandom, NULL, 0, 0) < 0 && errno == systems[_i].call_errno);
    ck_assert(madvise(NULL, 0, FIRST_NEWER_ADVICE) < 0 && errno == systems[_i].advice_errno);

    small_job_write();
    process job = small_job_start(NULL);
    process_finish(&job);
    assert_status(job, 0);
    ck_assert_str_eq(job.err, "");
    const char *flaw = small_job_flaw(&job);
    ck_assert_msg(!flaw, "%s", flaw);
}
