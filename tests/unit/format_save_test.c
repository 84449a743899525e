/* A saved file loads back the same, and a save that does not finish leaves the old file whole. */
#include <fcntl.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "format/checkpoint.h"
#include "format/save.h"
#include "memory/backend.h"
#include "support/harness.h"

#define PATH "model.safetensors"

static uint8_t values[9 * MIB]; /* tensor i starts at byte i */

static rankrun_status save_from(int device, __typeof__(host_backend.read) read, const tensor_info *tensors,
                                size_t count, const char *path)
{
    scoped_free rankrun_tensor *views = calloc(count + 1, sizeof *views);
    for (size_t i = 0; i < count; i++)
        views[i] = (rankrun_tensor){.data = values + i, .nbytes = tensors[i].nbytes, .device = device};
    return save_safetensors(&(save_source){tensors, views, count, read}, path);
}

static rankrun_status save(const tensor_info *tensors, size_t count, const char *path)
{
    return save_from(RANKRUN_CPU, host_backend.read, tensors, count, path);
}

static tensor_info scalar(const char *name, uint32_t owner)
{
    return (tensor_info){name, NULL, 4, RANKRUN_F32, 0, owner};
}

static rankrun_status save_one(const char *path)
{
    return save((tensor_info[]){scalar("a", 0)}, 1, path);
}

static void assert_holds_one(const char *path)
{
    checkpoint model;
    assert_ok(checkpoint_open(path, NULL, 0, &model));
    ck_assert_uint_eq(model.tensor_count, 1);
    checkpoint_close(&model);
}

static void assert_no_temporary(void)
{
    glob_t found;
    ck_assert_int_eq(glob(".[!.]*", 0, NULL, &found), GLOB_NOMATCH);
}

/* Makes this process's file systems answer as NFS does. */
static void refuse_unnamed_files(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}) < 0)
        test_skip("this system has no seccomp filters");
}

TEST_EACH(tensors_load_back_aligned_with_their_names_values_and_ties, 2)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof values; i++)
        values[i] = (uint8_t)test_random(&seed);
    const tensor_info tensors[] = {
        {"\x01\n\"\\\x7f", (int64_t[]){3}, 3, RANKRUN_U8, 1, 0},
        {"alias", (int64_t[]){2, 3}, 24, RANKRUN_F32, 2, 5},
        {"big", (int64_t[]){4 * MIB + 1}, 8 * MIB + 2, RANKRUN_BF16, 1, 2},
        {"empty", (int64_t[]){0, 5}, 0, RANKRUN_I32, 2, 3},
        {"nibbles", (int64_t[]){2}, 1, RANKRUN_F4, 1, 4},
        {"pt", (int64_t[]){2, 3}, 24, RANKRUN_F32, 2, 5},
        {"重み😀", NULL, 8, RANKRUN_F64, 0, 6},
    };
    assert_ok(save_from(_i ? RANKRUN_CPU : 0, host_backend.read, tensors, COUNT_OF(tensors), PATH));

    checkpoint model;
    assert_ok(checkpoint_open(PATH, NULL, 0, &model));
    ck_assert_uint_eq(model.tensor_count, COUNT_OF(tensors));
    const char *file = test_read_file(PATH);
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        const tensor_info *loaded = &model.tensors[i];
        ck_assert_str_eq(loaded->name, tensors[i].name);
        ck_assert(loaded->dtype == tensors[i].dtype && loaded->ndim == tensors[i].ndim);
        ck_assert(loaded->owner == tensors[i].owner && loaded->nbytes == tensors[i].nbytes);
        ck_assert(memcmp(file + model.places[i].offset_bytes, values + loaded->owner, loaded->nbytes) == 0);
        ck_assert_uint_eq(model.places[i].offset_bytes * 8 % (uint64_t)rankrun_dtype_bits(loaded->dtype), 0);
    }
    checkpoint_close(&model);
}

TEST(a_tied_name_that_is_also_a_metadata_key_stays_tied)
{
    assert_ok(save((tensor_info[]){scalar("a", 0), scalar("format", 0), scalar("z", 0)}, 3, PATH));
    checkpoint model;
    assert_ok(checkpoint_open(PATH, NULL, 0, &model));
    ck_assert(model.tensor_count == 3 && model.data_bytes == 4);
    checkpoint_close(&model);
}

TEST(what_could_not_be_loaded_back_is_not_written)
{
    assert_fails(save((tensor_info[]){scalar("\xff", 0)}, 1, PATH), RANKRUN_E_INVALID, "not UTF-8");
    assert_fails(save((tensor_info[]){scalar("__metadata__", 0)}, 1, PATH), RANKRUN_E_INVALID, "reserves");
    const tensor_info reshaped[] = {scalar("a", 0), {"b", (int64_t[]){1}, 4, RANKRUN_F32, 1, 0}};
    assert_fails(save(reshaped, 2, PATH), RANKRUN_E_INVALID, "another dtype or shape");

    /* Each tied name repeats the long one in the metadata. */
    tensor_info wordy[101] = {scalar(test_format("%01000000d", 0), 0)};
    for (size_t i = 1; i < COUNT_OF(wordy); i++)
        wordy[i] = scalar(test_format("t%03zu", i), 0);
    assert_fails(save(wordy, COUNT_OF(wordy), PATH), RANKRUN_E_LIMIT, "100 MB");
    ck_assert_int_eq(access(PATH, F_OK), -1);
}

static rankrun_status failing_read(void *to, const void *from, size_t size_bytes)
{
    return from == values ? host_backend.read(to, from, size_bytes) : error_set(RANKRUN_E_CUDA, "the device is lost");
}

static rankrun_status fatal_read(void *to, const void *from, size_t size_bytes)
{
    if (from != values)
        raise(SIGKILL);
    return host_backend.read(to, from, size_bytes);
}

static rankrun_status save_half(bool then_die)
{
    const tensor_info big = {"big", (int64_t[]){8 * MIB}, 8 * MIB, RANKRUN_U8, 1, 0};
    return save_from(0, then_die ? fatal_read : failing_read, &big, 1, PATH);
}

TEST_EACH(a_failed_save_leaves_the_old_file_and_no_other, 2)
{
    if (_i)
        refuse_unnamed_files();
    test_write_file(PATH, "old");
    assert_fails(save_half(false), RANKRUN_E_CUDA, "cannot save \"" PATH "\": the device is lost");
    ck_assert_str_eq(test_read_file(PATH), "old");
    assert_no_temporary();
}

TEST(a_killed_save_leaves_the_old_file_and_no_other)
{
    test_write_file(PATH, "old");
    pid_t saver = fork();
    if (saver == 0)
        _exit((int)save_half(true));
    int status;
    ck_assert(waitpid(saver, &status, 0) == saver && WIFSIGNALED(status));
    ck_assert_str_eq(test_read_file(PATH), "old");
    scoped_fd unnamed = open(".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (unnamed < 0)
        test_skip("this file system has no unnamed files");
    assert_no_temporary();
}

TEST(a_file_size_limit_is_an_error_and_not_a_signal)
{
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}), 0);
    assert_fails(save_half(false), RANKRUN_E_LIMIT, "ulimit -f");
}

TEST_EACH(a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode, 2)
{
    if (_i)
        refuse_unnamed_files();
    struct stat status;
    umask(027);
    assert_ok(save(NULL, 0, PATH));
    ck_assert(stat(PATH, &status) == 0 && (status.st_mode & ALLPERMS) == 0640);
    ck_assert_int_eq(chmod(PATH, 0664), 0);
    assert_ok(save_one(PATH));
    ck_assert(stat(PATH, &status) == 0 && (status.st_mode & ALLPERMS) == 0664);
    assert_holds_one(PATH);
    assert_no_temporary();
}

TEST(a_link_stays_and_its_target_is_written)
{
    test_write_file("runs/keep", "");
    ck_assert(symlink("runs/latest", PATH) == 0 && symlink("step-1", "runs/latest") == 0);
    assert_ok(save(NULL, 0, PATH));
    assert_ok(save_one(PATH));
    assert_holds_one("runs/step-1");
    struct stat status;
    ck_assert(lstat(PATH, &status) == 0 && S_ISLNK(status.st_mode));
}

TEST(only_a_regular_file_is_replaced)
{
    ck_assert(mkfifo("pipe", 0600) == 0 && symlink("loop", "loop") == 0);
    assert_fails(save_one("pipe"), RANKRUN_E_INVALID, "name a regular file");
    assert_fails(save_one("loop"), RANKRUN_E_SYSTEM, "cannot follow the link");
    assert_fails(save_one("."), RANKRUN_E_INVALID, "add a file name");
    assert_fails(save_one("new/"), RANKRUN_E_INVALID, "add a file name");
    assert_fails(save_one("new/file"), RANKRUN_E_INVALID, "its folder does not exist");
    assert_fails(save_one("hf:org/name"), RANKRUN_E_INVALID, "hub cache");
    assert_fails(save_one(""), RANKRUN_E_INVALID, "empty");
    assert_fails(save_one(test_format("%0256d", 0)), RANKRUN_E_INVALID, "longer than");
    assert_ok(save_one(test_format("%0255d", 0)));
}

TEST(a_write_protected_file_is_not_replaced)
{
    test_write_file(PATH, "old");
    ck_assert_int_eq(chmod(PATH, 0444), 0);
    if (getuid() == 0 && setreuid(65534, (uid_t)-1) < 0)
        test_skip("root may write any file, and there is no other user");
    assert_fails(save_one(PATH), RANKRUN_E_INVALID, "write-protected");
    ck_assert(geteuid() != 0 || setreuid(0, (uid_t)-1) == 0);
    ck_assert_str_eq(test_read_file(PATH), "old");
}
