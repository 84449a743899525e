/* Tries the kernel's features that rankrun uses, and reports the limits that bound a job. */
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "doctor/checks.h"
#include "launcher_api/ipc.h"
#include "launcher_api/tensors.h"
#include "placement/kernel_file.h"
#include "process/sweep.h"

static const char sample[] = "rankrun";

/* Takes the steps of sending a bundle: fill, seal, pass the descriptor, and map it. */
static rankrun_status try_memfd(void)
{
    piece text = {.size_bytes = sizeof sample, .memory = sample};
    contents source = {.size_bytes = sizeof sample, .pieces = &text, .piece_count = 1};
    device_id host = {0};
    segment made;
    rankrun_status status = host_backend.publish(&source, RANKRUN_READONLY, &host, &made);
    if (status != RANKRUN_OK)
        return status;
    scoped_fd sent_fd = made.fd;
    int ends[2];
    if (!socket_pair(ends))
        return error_system("cannot make a socket pair");
    scoped_fd sender_fd = ends[0];
    scoped_fd receiver_fd = ends[1];
    scoped(fd_list_close) fd_list arrived = {.count = 0};
    if (!socket_send(sender_fd, "", 1, &(fd_list){.fds = {sent_fd}, .count = 1}, 0) ||
        socket_receive(receiver_fd, &(char){0}, 1, &arrived, 0) != 1 || arrived.count != 1)
        return error_system("cannot pass a descriptor");

    region seen;
    status = host_backend.attach(&(segment){arrived.fds[0], made.info}, 0, sizeof sample, RANKRUN_COW, &host, &seen);
    if (status != RANKRUN_OK)
        return status;
    bool is_intact = memcmp(seen.base, sample, sizeof sample) == 0;
    host_backend.detach(&seen);
    return is_intact ? RANKRUN_OK : error_set(RANKRUN_E_SYSTEM, "the bytes changed on their way");
}

/* The word in brackets in a file under /sys/kernel/mm/transparent_hugepage. */
static phrase huge_page_setting(const char *name)
{
    phrase chosen = {"unknown"};
    kernel_file_text("/sys/kernel/mm/transparent_hugepage", name, "[", chosen.text, sizeof chosen.text);
    chosen.text[strcspn(chosen.text, "]")] = '\0';
    return chosen;
}

static bool can_collapse_memfd(void)
{
    scoped(host_draft_close) host_draft draft;
    if (host_draft_open(HUGE_PAGE_BYTES, true, &draft) != RANKRUN_OK)
        return false;
    draft.base[0] = 1;
    return madvise(draft.base, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0;
}

static void print_huge_pages(void)
{
    phrase shared = huge_page_setting("shmem_enabled"), private = huge_page_setting("enabled");
    bool is_automatic = strcmp(shared.text, "always") == 0 || strcmp(shared.text, "within_size") == 0;
    printf("huge pages for the model: %s (shmem_enabled is %s)\n",
           is_automatic || can_collapse_memfd() ? "yes" : "no, so loading is slower; Linux 6.1 or later gives them",
           shared.text);
    bool is_offered = strcmp(private.text, "always") == 0 || strcmp(private.text, "madvise") == 0;
    printf("huge pages for clones: %s (enabled is %s)\n", is_offered ? "yes" : "no, so cloning is slower",
           private.text);
}

/* A child tries, as the supervisor would: a sandbox may allow it to PID 1 alone. */
static void print_subreaper(void)
{
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0)
        _exit(sweep_become_subreaper());
    int wait_status = 0;
    if (child < 0 || waitpid(child, &wait_status, 0) < 0)
        printf("subreaper: unknown (%s)\n", strerror(errno));
    else if (wait_status == 0)
        puts("subreaper: yes");
    else
        puts("subreaper: no, so " SWEEP_WITHOUT_SUBREAPER);
}

static phrase describe_limit(rlim_t value, bool is_bytes)
{
    phrase described = {"unlimited"};
    if (value != RLIM_INFINITY && is_bytes)
        described = text_bytes(value);
    else if (value != RLIM_INFINITY)
        snprintf(described.text, sizeof described.text, "%llu", (unsigned long long)value);
    return described;
}

static void print_limits(void)
{
    static const struct {
        const char *label;
        unsigned resource;
        bool is_bytes;
    } limits[] = {
        {"open files (ulimit -n)", RLIMIT_NOFILE, false},
        {"processes (ulimit -u)", RLIMIT_NPROC, false},
        {"file size, which bounds a model (ulimit -f)", RLIMIT_FSIZE, true},
        {"address space (ulimit -v)", RLIMIT_AS, true},
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) < 0)
            continue;
        printf("%s: %s", limits[i].label, describe_limit(limit.rlim_cur, limits[i].is_bytes).text);
        if (limit.rlim_cur != limit.rlim_max)
            printf(", can be raised to %s", describe_limit(limit.rlim_max, limits[i].is_bytes).text);
        putchar('\n');
    }
}

bool doctor_check_host(void)
{
    bool is_healthy = try_memfd() == RANKRUN_OK;
    if (is_healthy)
        puts("memfd: ok (sealed, passed over a socket and mapped)");
    else
        printf("memfd: FAILED: %s\n", rankrun_last_error());
    print_huge_pages();
    print_subreaper();
    print_limits();
    return is_healthy;
}
