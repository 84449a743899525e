/* Makes system calls fail, with seccomp filters. */
#include "support/deny.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/scoped.h"

/* From 424 on, every architecture numbers its calls alike. */
enum {
    FIRST_NEWER_CALL = 424, /* pidfd_send_signal(); later come pidfd_open(), close_range() and faccessat2() */
    CLONE3_CALL = 435,      /* glibc falls back from it only on ENOSYS, so that is what containers answer */
    FACCESSAT2_CALL = 439   /* likewise */
};

/* Fails a call if its number equals (BPF_JEQ) or reaches (BPF_JGE) `number`, and its third argument is at least
 * `least_argument`. */
static bool deny(uint16_t comparison, uint32_t number, uint32_t least_argument, int errno_value)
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
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}) == 0;
}

bool deny_call(uint32_t number, int errno_value)
{
    return deny(BPF_JEQ, number, 0, errno_value);
}

bool deny_advice_from(uint32_t advice, int errno_value)
{
    return deny(BPF_JEQ, SYS_madvise, advice, errno_value);
}

bool deny_memory_policies(int errno_value)
{
    return deny_call(SYS_mbind, errno_value) && deny_call(SYS_set_mempolicy, errno_value) &&
           deny_call(SYS_get_mempolicy, errno_value);
}

bool deny_newer_calls(int errno_value)
{
    return deny(BPF_JGE, FIRST_NEWER_CALL, 0, errno_value) && deny_call(CLONE3_CALL, ENOSYS) &&
           deny_call(FACCESSAT2_CALL, ENOSYS) && deny_memory_policies(errno_value) &&
           deny_advice_from(ADVICE_POPULATE_READ, errno_value == ENOSYS ? EINVAL : errno_value);
}
