/* Starts and signals the supervisor's children. */
#include "process/child.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "io/say.h"
#include "launcher_api/base.h"

/* What a child tells the supervisor after vfork(), through the memory that they share. */
typedef struct {
    int setup_errno;
    int exec_errno;
    binding_refusal refusal;
} child_notes;

static bool die_with(pid_t parent)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
}

static bool arrange_descriptors(const child_program *program)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (program->streams[fd] != fd && dup2(program->streams[fd], fd) < 0)
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(program->kept_fds); i++) {
        if (program->kept_fds[i] >= 0 && fcntl(program->kept_fds[i], F_SETFD, 0) < 0)
            return false;
    }
    return true;
}

static _Noreturn void become_program(const child_program *program, pid_t parent, volatile child_notes *notes)
{
    if (setsid() < 0 || !die_with(parent) || !arrange_descriptors(program)) {
        notes->setup_errno = errno;
        _exit(EXIT_LAUNCHER_FAILED);
    }
    if (program->binding)
        notes->refusal = binding_apply(program->binding);
    caller_restore(program->caller);
    execvp(program->argv[0], program->argv);
    notes->exec_errno = errno;
    _exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

/* vfork() copies no page tables, and is safe here: the supervisor has one thread and no signal handlers. posix_spawn()
 * cannot set limits, a memory policy or a parent-death signal. */
static pid_t start_program(const child_program *program, volatile child_notes *notes)
{
    pid_t parent = getpid();
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork): see above
    if (pid == 0)
        become_program(program, parent, notes); // NOLINT(clang-analyzer-unix.Vfork): it makes system calls only
    return pid;
}

rankrun_status child_spawn(const child_program *program, child_start *result)
{
    volatile child_notes notes = {0};
    char **own_environment = environ;
    environ = program->envp; /* so that execvp() searches the program's own PATH */
    pid_t pid = start_program(program, &notes);
    environ = own_environment;

    *result = (child_start){pid, notes.exec_errno, notes.refusal};
    if (pid < 0)
        return errno == EAGAIN ? error_set(RANKRUN_E_LIMIT, "too many processes; raise \"ulimit -u\" or pids.max")
                               : error_system("cannot create a process");
    if (notes.setup_errno == 0 && notes.exec_errno == 0)
        return RANKRUN_OK;
    waitpid(pid, NULL, 0);
    errno = notes.exec_errno ? notes.exec_errno : notes.setup_errno;
    return error_system("cannot start %s", text_quote(program->argv[0]).text);
}

void child_warn_of_binding(binding_refusal refusal)
{
    static bool has_warned;
    if (has_warned || (refusal.cpus_errno == 0 && refusal.memory_errno == 0))
        return;
    has_warned = true;
    say(SAY_NOTICE, "%s", binding_refusal_text(refusal).text);
}

/* Closes what an exec would. Descriptors that the launcher inherited stay: the model's path may name one. */
static void close_own_descriptors(const int *kept_fds, size_t kept_count)
{
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        bool is_kept = fd <= STDERR_FILENO || fd == dirfd(folder);
        for (size_t i = 0; i < kept_count; i++)
            is_kept |= fd == kept_fds[i];
        if (!is_kept && (fcntl(fd, F_GETFD) & FD_CLOEXEC))
            close(fd);
    }
    if (folder)
        closedir(folder);
}

pid_t child_fork(const int *kept_fds, size_t kept_count)
{
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    say_redirect(NULL, NULL);
    if (!die_with(parent)) {
        if (getppid() == parent)
            say(SAY_ERROR, "cannot tie a helper process to the launcher: %s", strerror(errno));
        _exit(EXIT_LAUNCHER_FAILED);
    }
    close_own_descriptors(kept_fds, kept_count);
    return 0;
}

void child_signal_group(pid_t pid, int signal_number)
{
    /* A rank that was forked a moment ago may have no group yet. */
    if (pid > 1 && kill(-pid, signal_number) < 0)
        kill(pid, signal_number);
}

bool child_is_ours(pid_t pid)
{
    siginfo_t unused;
    return pid > 1 && waitid(P_PID, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

int child_exit_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? EXIT_SIGNAL_BASE + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

phrase child_signal_name(int signal_number)
{
#define NAMED(signal) [signal] = #signal
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT),   NAMED(SIGILL),  NAMED(SIGTRAP), NAMED(SIGABRT),
        NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL),   NAMED(SIGUSR1), NAMED(SIGSEGV), NAMED(SIGUSR2),
        NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),   NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGSYS),
        NAMED(SIGPROF), NAMED(SIGIO),   NAMED(SIGVTALRM), NAMED(SIGPWR),
    };
#undef NAMED
    phrase name;
    if ((size_t)signal_number < COUNT_OF(names) && names[signal_number])
        snprintf(name.text, sizeof name.text, "%s", names[signal_number]);
    else
        snprintf(name.text, sizeof name.text, "signal %d", signal_number);
    return name;
}

phrase child_ending_text(int wait_status)
{
    phrase ending;
    if (WIFSIGNALED(wait_status))
        snprintf(ending.text, sizeof ending.text, "was killed by %.32s%s",
                 child_signal_name(WTERMSIG(wait_status)).text, WCOREDUMP(wait_status) ? " (core dumped)" : "");
    else
        snprintf(ending.text, sizeof ending.text, "exited with status %d", WEXITSTATUS(wait_status));
    return ending;
}
