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

/* A test of one argument's low word, with BPF_JEQ or BPF_JGE. */
typedef struct {
    uint32_t index;
    uint16_t comparison;
    uint32_t value;
} argument_test;

#define ANY_ARGUMENTS ((argument_test){0, BPF_JGE, 0})

/* Fails a call if its number equals (BPF_JEQ) or reaches (BPF_JGE) `number`, and its argument passes the test. */
static bool deny(uint16_t comparison, uint32_t number, argument_test argument, int errno_value)
{
    const uint32_t low_word_offset = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
    uint32_t argument_offset = (uint32_t)(offsetof(struct seccomp_data, args) + argument.index * sizeof(uint64_t));
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | comparison | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, argument_offset + low_word_offset),
        BPF_JUMP(BPF_JMP | argument.comparison | BPF_K, argument.value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)errno_value),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}) == 0;
}

bool deny_call(uint32_t number, int errno_value)
{
    return deny(BPF_JEQ, number, ANY_ARGUMENTS, errno_value);
}

bool deny_advice_from(uint32_t advice, int errno_value)
{
    return deny(BPF_JEQ, SYS_madvise, (argument_test){2, BPF_JGE, advice}, errno_value);
}

bool deny_subreaper(int errno_value)
{
    return deny(BPF_JEQ, SYS_prctl, (argument_test){0, BPF_JEQ, PR_SET_CHILD_SUBREAPER}, errno_value);
}

bool deny_memory_policies(int errno_value)
{
    return deny_call(SYS_mbind, errno_value) && deny_call(SYS_set_mempolicy, errno_value) &&
           deny_call(SYS_get_mempolicy, errno_value);
}

bool deny_newer_calls(int errno_value)
{
    return deny(BPF_JGE, FIRST_NEWER_CALL, ANY_ARGUMENTS, errno_value) && deny_call(CLONE3_CALL, ENOSYS) &&
           deny_call(FACCESSAT2_CALL, ENOSYS) && deny_memory_policies(errno_value) &&
           deny_advice_from(ADVICE_POPULATE_READ, errno_value == ENOSYS ? EINVAL : errno_value);
}
