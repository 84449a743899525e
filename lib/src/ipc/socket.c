/* Messages with descriptors, over SOCK_SEQPACKET sockets. */
#include "ipc/socket.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/scoped.h"

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
} control_space;

void fd_list_close(fd_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        fd_close(&self->fds[i]);
    self->count = 0;
}

bool socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

typedef struct {
    int socket_fd;
    const struct msghdr *message;
    struct rlimit64 limit;
    bool is_sent;
} proxy_send;

/* glibc's other name for clone(). The sanitizers take any call of that for a fork. */
int libc_clone(int (*run)(void *), void *stack_top, int flags, void *argument, ...) __asm__("__clone");

/* It shares the caller's memory and thread-local storage, so it makes bare system calls only. */
__attribute__((no_sanitize("address", "thread"))) static int run_proxy(void *context)
{
    proxy_send *self = context;
    self->is_sent = syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &self->limit, NULL) == 0 &&
                    syscall(SYS_sendmsg, self->socket_fd, self->message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    return 0;
}

/* The cap on descriptors in flight is the sender's soft limit. That is the program's to set, and its other threads
 * would see a change. So a child raises its own limit and sends. It raises no SIGCHLD, and wait() does not see it. */
__attribute__((noinline)) static bool send_under_hard_limit(int socket_fd, const struct msghdr *message)
{
    proxy_send proxy = {.socket_fd = socket_fd, .message = message};
    if (syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &proxy.limit) == 0 &&
        proxy.limit.rlim_cur < proxy.limit.rlim_max) {
        proxy.limit.rlim_cur = proxy.limit.rlim_max;
        _Alignas(16) char stack[8192];
        sigset_t all, mask;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &mask);
        pid_t pid = libc_clone(run_proxy, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES, &proxy);
        if (pid > 0)
            waitpid(pid, NULL, (int)__WCLONE);
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
    }
    errno = ETOOMANYREFS;
    return proxy.is_sent;
}

bool socket_send(int socket_fd, const void *data, size_t size_bytes, const fd_list *fds, int flags)
{
    struct iovec body = {.iov_base = (void *)data, .iov_len = size_bytes};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    control_space control;
    if (fds && fds->count > 0) {
        size_t fd_bytes = fds->count * sizeof(int);
        memset(&control, 0, CMSG_SPACE(fd_bytes));
        control.header.cmsg_len = CMSG_LEN(fd_bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), fds->fds, fd_bytes);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL)) >= 0 ||
           (errno == ETOOMANYREFS && send_under_hard_limit(socket_fd, &message));
}

void socket_send_byte(int socket_fd, int value)
{
    socket_send(socket_fd, &(unsigned char){(unsigned char)value}, 1, NULL, MSG_DONTWAIT);
}

/* A peer that closed with messages unread shows as one ECONNRESET, ahead of what it had sent. Under gVisor that comes
 * last and for ever, in place of the end of the stream. */
static ssize_t receive(int socket_fd, struct msghdr *message, int flags)
{
    for (int resets = 0; resets < 2; resets++) {
        ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket_fd, message, flags | MSG_CMSG_CLOEXEC));
        if (size >= 0 || errno != ECONNRESET)
            return size;
    }
    message->msg_controllen = 0;
    return 0;
}

ssize_t socket_receive(int socket_fd, void *buffer, size_t capacity_bytes, fd_list *fds, int flags)
{
    struct iovec body = {.iov_base = buffer, .iov_len = capacity_bytes};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    control_space control;
    if (fds) {
        fds->count = 0;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t size = receive(socket_fd, &message, flags);
    if (size < 0)
        return -1;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (fds && header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, CMSG_DATA(header), fds->count * sizeof(int));
    }
    if (!(message.msg_flags & (MSG_TRUNC | (fds ? MSG_CTRUNC : 0))))
        return size;
    if (fds)
        fd_list_close(fds);
    errno = message.msg_flags & MSG_TRUNC ? EMSGSIZE : EMFILE;
    return -1;
}

ssize_t socket_next_size(int socket_fd, int flags)
{
    return receive(socket_fd, &(struct msghdr){0}, flags | MSG_PEEK | MSG_TRUNC);
}

bool socket_discard(int socket_fd)
{
    return receive(socket_fd, &(struct msghdr){0}, MSG_DONTWAIT | MSG_TRUNC) > 0;
}
