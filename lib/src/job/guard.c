/* Names the readonly tensor behind a SIGSEGV to the launcher, then passes the signal on. */
#include "job/guard.h"

#include <signal.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/forks.h"
#include "job/bundle.h"

/* All under process_lock(). */
static LIST_HEAD(, rankrun_bundle) guarded_bundles;
static int report_fd = -1;
static bool is_installed, has_announced_gpu;
static struct sigaction previous;

/* A handler installed after ours, such as Python's faulthandler, passes the signal on with raise(), which has no
 * address. The thread's context still has that of its last fault. */
static uintptr_t fault_address(const siginfo_t *info, const ucontext_t *context)
{
    if (info->si_code > 0)
        return (uintptr_t)info->si_addr;
    if (info->si_code != SI_TKILL || info->si_pid != getpid())
        return 0;
#if defined(__x86_64__)
    return (uintptr_t)context->uc_mcontext.gregs[REG_CR2];
#elif defined(__aarch64__)
    return (uintptr_t)context->uc_mcontext.fault_address;
#else
    (void)context;
    return 0;
#endif
}

static void report(message_kind kind, const rankrun_bundle *bundle, const rankrun_tensor *tensor, uintptr_t address)
{
    fault_message fault = {message_head_of(kind, getpid()), address, bundle->takes_job_rules, text_quote(tensor->name)};
    send(report_fd, &fault, sizeof fault, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Returns false if the address is in no readonly tensor of that kind. */
static bool report_if_readonly(uintptr_t address, bool is_host_only)
{
    for (const rankrun_bundle *bundle = LIST_FIRST(&guarded_bundles); bundle; bundle = LIST_NEXT(bundle, guarded)) {
        for (size_t i = 0; i < bundle->table.tensor_count; i++) {
            const rankrun_tensor *tensor = &bundle->tensors[i];
            if (tensor->policy == RANKRUN_READONLY && address - (uintptr_t)tensor->data < tensor->nbytes &&
                (tensor->device == RANKRUN_CPU || !is_host_only)) {
                report(MESSAGE_FAULT, bundle, tensor, address);
                return true;
            }
        }
    }
    return false;
}

bool guard_report_write(const void *address)
{
    process_lock();
    bool is_readonly = report_if_readonly((uintptr_t)address, false);
    process_unlock();
    return is_readonly;
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    struct sigaction handler = previous;
    bool is_fault = info->si_code > 0;
    if (handler.sa_handler == SIG_IGN && !is_fault)
        return;
    if (handler.sa_handler == SIG_DFL || handler.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        if (!is_fault) /* a fault happens again on return, and leaves a core that points at it */
            raise(number);
        return;
    }
    if ((unsigned)handler.sa_flags & SA_RESETHAND)
        signal(number, SIG_DFL);
    if (handler.sa_flags & SA_SIGINFO)
        handler.sa_sigaction(number, info, context);
    else
        handler.sa_handler(number);
}

static void on_segv(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    uintptr_t address = fault_address(info, context);
    if (address != 0 && process_lock_briefly()) {
        report_if_readonly(address, true); /* the CPU cannot even read a GPU's memory */
        process_unlock();
    }
    errno = saved;
    pass_on(number, info, context);
}

static void install(void)
{
    if (is_installed || sigaction(SIGSEGV, NULL, &previous) < 0)
        return;
    struct sigaction ours = {
        .sa_sigaction = on_segv,
        .sa_mask = previous.sa_mask,
        .sa_flags = SA_SIGINFO | SA_ONSTACK | (previous.sa_flags & (SA_NODEFER | SA_RESTART)),
    };
    is_installed = sigaction(SIGSEGV, &ours, NULL) == 0;
}

static void announce_gpu(const rankrun_bundle *bundle)
{
    for (size_t i = 0; !has_announced_gpu && i < bundle->table.tensor_count; i++) {
        has_announced_gpu = bundle->tensors[i].policy == RANKRUN_READONLY && bundle->tensors[i].nbytes > 0;
        if (has_announced_gpu)
            report(MESSAGE_GPU_READONLY, bundle, &bundle->tensors[i], 0);
    }
}

static void start_guarding(const rankrun_bundle *bundle)
{
    if (report_fd >= 0 && device_is_host(&bundle->device))
        install();
    else if (report_fd >= 0)
        announce_gpu(bundle);
}

void guard_report_to(int control_fd)
{
    process_lock();
    report_fd = control_fd;
    for (const rankrun_bundle *bundle = LIST_FIRST(&guarded_bundles); bundle; bundle = LIST_NEXT(bundle, guarded))
        start_guarding(bundle);
    process_unlock();
}

void guard_add(rankrun_bundle *bundle)
{
    process_lock();
    LIST_INSERT_HEAD(&guarded_bundles, bundle, guarded);
    start_guarding(bundle);
    process_unlock();
}

void guard_remove(rankrun_bundle *bundle)
{
    process_lock();
    if (bundle->guarded.le_prev)
        LIST_REMOVE(bundle, guarded);
    process_unlock();
}
