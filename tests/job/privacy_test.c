/* No other user can reach a job's memory or its sockets. Only root can play the two users. */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/io.h"
#include "base/scoped.h"
#include "support/models.h"
#include "support/process.h"

#define STANDIN BUILD_DIR "/lib/libcuda_standin.so"

enum {
    OWNER = 65533, /* an id that no other test uses, so whatever it owns is the job's */
    STRANGER = 65534,
    MOST_PROCESSES = 16,
    LISTENING = 1 << 16 /* among the flags in /proc/net/unix */
};

typedef struct {
    process launcher;
    pid_t pids[MOST_PROCESSES];
    size_t count;
} running_job;

static void act_as(uid_t user)
{
    ck_assert(seteuid(0) == 0 && setegid(user) == 0 && seteuid(user) == 0);
}

static void become_owner(void)
{
    if (setgroups(0, NULL) < 0 || setgid(OWNER) < 0 || setuid(OWNER) < 0)
        _exit(126);
}

/* The job runs from copies, since the build may be out of its user's reach. */
static running_job start_job(bool is_on_gpu)
{
    if (geteuid() != 0 || seteuid(OWNER) < 0 || seteuid(0) < 0)
        test_skip("only root can run a job as one user and look at it as another");
    if (is_on_gpu && access(STANDIN, F_OK) < 0)
        test_skip("the stand-in for CUDA was not built, for lack of the toolkit");
    umask(022);
    WRITE_MODEL("model.safetensors", {"live", .shape = {4}}, {"snapshot", .shape = {4}});
    process copy = process_run(ARGS("install", "-t", ".", RANKRUN, BIN_DIR "/rank_obey",
                                    BUILD_DIR "/lib/librankrun.so.0", is_on_gpu ? STANDIN : NULL));
    assert_status(copy, 0);
    setenv("LD_LIBRARY_PATH", ".", 1);
    setenv("RANKRUN_CUDART", "./libcuda_standin.so", 1);
    setenv("STANDIN_DIR", ".", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("TMPDIR");

    running_job job = {.launcher = process_start(ARGS("./rankrun", "--start-method", test_start_method(), "-n", "2",
                                                      "--model", "model.safetensors", "--policy", "live=shared",
                                                      "--device", is_on_gpu ? "cuda:0" : "cpu", "./rank_obey",
                                                      is_on_gpu ? "0:take" : "0:train", ":ready", ":wait"),
                                                 become_owner)};
    process_await_out(&job.launcher, "ready", 2);
    pid_t pids[MOST_PROCESSES] = {job.launcher.pid};
    size_t count = 1 + process_list_descendants(job.launcher.pid, pids + 1, MOST_PROCESSES - 1);
    /* The loader may not have ended yet. It is the one child that does so by itself. */
    size_t lasting_count = 4 + (size_t)is_on_gpu + !test_start_method_is("spawn");
    while (count > lasting_count) {
        sched_yield();
        count = 1 + process_list_descendants(job.launcher.pid, pids + 1, MOST_PROCESSES - 1);
    }
    ck_assert_uint_eq(count, lasting_count);
    memcpy(job.pids, pids, sizeof pids);
    job.count = count;
    return job;
}

static void stop_job(running_job *job)
{
    ck_assert_int_eq(kill(job->launcher.pid, SIGTERM), 0);
    process_finish(&job->launcher);
    assert_status(job->launcher, 128 + SIGTERM);
}

static glob_t list_entries(pid_t pid, const char *pattern)
{
    glob_t entries;
    ck_assert_int_eq(glob(test_format("/proc/%d/%s", pid, pattern), 0, NULL, &entries), 0);
    return entries;
}

/* A link that can be read can also be followed, to a descriptor or a mapping. */
static bool can_reach(const char *path)
{
    if (readlink(path, (char[1]){0}, 1) > 0)
        return true;
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0;
}

static int count_reachable(uid_t user, pid_t pid, const char *pattern)
{
    scoped(globfree) glob_t entries = list_entries(pid, pattern);
    int count = 0;
    act_as(user);
    for (size_t i = 0; i < entries.gl_pathc; i++)
        count += can_reach(entries.gl_pathv[i]);
    act_as(0);
    return count;
}

static bool only_root_may_trace(void)
{
    char scope[8];
    return io_read_text("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof scope) > 0 && *scope >= '2';
}

TEST_EACH(only_the_jobs_own_user_reaches_its_descriptors_and_memory, 2)
{
    static const char *const patterns[] = {"fd/*", "map_files/*", "mem"};
    running_job job = start_job(_i == 1);
    for (size_t i = 0; i < job.count; i++) {
        for (const char *const *pattern = patterns; pattern < patterns + COUNT_OF(patterns); pattern++) {
            ck_assert_int_eq(count_reachable(STRANGER, job.pids[i], *pattern), 0);
            if (strcmp(*pattern, "mem") != 0 || !only_root_may_trace())
                ck_assert_int_gt(count_reachable(OWNER, job.pids[i], *pattern), 0);
        }
    }
    stop_job(&job);
}

/* A job may have two names. Its claim to a port is a stream that never listens, so nothing can connect. Its endpoint
 * turns other users away, as status_test.c shows. */
static bool is_closed_to_others(unsigned long inode)
{
    char *rest = test_read_file("/proc/net/unix");
    for (const char *line; (line = strsep(&rest, "\n"));) {
        char flags[16], type[16], found[32], name[128] = "";
        if (sscanf(line, "%*s %*s %*s %15s %15s %*s %31s %127s", flags, type, found, name) < 3 ||
            strtoul(found, NULL, 10) != inode)
            continue;
        if (strstr(name, "@rankrun/") == name)
            return true;
        bool is_claim = strstr(name, "@rankrun-port-") == name && strtol(type, NULL, 16) == SOCK_STREAM;
        return !(strtol(flags, NULL, 16) & LISTENING) && (!*name || is_claim);
    }
    return false; /* a network socket */
}

static int count_open_sockets(const running_job *job)
{
    int count = 0;
    for (size_t i = 0; i < job->count; i++) {
        scoped(globfree) glob_t entries = list_entries(job->pids[i], "fd/*");
        for (size_t k = 0; k < entries.gl_pathc; k++) {
            struct stat file;
            count +=
                stat(entries.gl_pathv[k], &file) == 0 && S_ISSOCK(file.st_mode) && !is_closed_to_others(file.st_ino);
        }
    }
    return count;
}

TEST_EACH(a_job_has_no_socket_but_its_endpoint_that_another_process_could_connect_to, 2)
{
    running_job job = start_job(_i == 1);
    ck_assert_int_eq(count_open_sockets(&job), 0);
    stop_job(&job);
}

TEST(such_a_socket_would_be_noticed)
{
    scoped_fd inherited = socket(AF_UNIX, SOCK_DGRAM, 0);
    /* With no name given, the kernel picks an abstract one. */
    ck_assert_int_eq(bind(inherited, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)), 0);
    running_job job = start_job(false);
    ck_assert_int_gt(count_open_sockets(&job), 0);
    stop_job(&job);
}

static int count_owners_files(const char *folder)
{
    scoped(globfree) glob_t entries = {0};
    glob(test_format("%s/*", folder), GLOB_PERIOD, NULL, &entries);
    int count = 0;
    for (size_t i = 0; i < entries.gl_pathc; i++) {
        struct stat file;
        count += lstat(entries.gl_pathv[i], &file) == 0 && file.st_uid == OWNER;
    }
    return count;
}

TEST_EACH(a_job_has_no_file_in_the_folders_that_users_share, 2)
{
    bool is_on_gpu = _i == 1;
    running_job job = start_job(is_on_gpu);
    ck_assert_int_eq(count_owners_files("/dev/shm"), 0);
    ck_assert_int_eq(count_owners_files("/tmp"), 0);
    ck_assert_int_eq(count_owners_files(".") > 0, is_on_gpu); /* the stand-in's GPU memory is files */
    stop_job(&job);
}

static mode_t modes_seen;

static int note_mode(const char *path, const struct stat *status, int type)
{
    (void)path, (void)type;
    modes_seen |= status->st_mode;
    return 0;
}

/* Every permission that anything at or under the path gives to other users. */
static mode_t granted_to_others(const char *path)
{
    modes_seen = 0;
    ck_assert_int_eq(ftw(path, note_mode, 8), 0);
    return modes_seen & (S_IRWXG | S_IRWXO);
}

TEST_EACH_ONCE(logs_and_the_report_obey_the_umask, 2)
{
    mode_t mask = _i == 0 ? 077 : 022;
    umask(mask);
    process job = process_run(JOB("--log-dir", "out/logs", "--report", "report.json", BIN_DIR "/rank_obey", ":ready"));
    assert_status(job, 0);
    ck_assert_uint_eq(granted_to_others("out"), 077 & ~mask);
    ck_assert_uint_eq(granted_to_others("report.json"), 066 & ~mask);
}

TEST_ONCE(logs_in_the_temporary_folder_are_closed_to_others_under_any_umask)
{
    umask(0);
    setenv("TMPDIR", ".", 1);
    process job = process_run(JOB("--redirects", "3", BIN_DIR "/rank_obey", ":ready"));
    assert_status(job, 0);
    scoped(globfree) glob_t folders = {0};
    struct stat folder;
    ck_assert(glob("rankrun_*", 0, NULL, &folders) == 0 && stat(folders.gl_pathv[0], &folder) == 0);
    ck_assert_uint_eq(folder.st_mode & 0777, 0700);
}
