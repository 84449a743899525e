/* What the command prints when it starts no job, and how it finds the program and its interpreter. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "support/process.h"

static const struct {
    const char *flag;
    const char *part;
} listings[] = {
    {"--help", "--nproc-per-node"}, {"--init", "[model]"},    {"--print-config", "ranks = 3"},
    {"--version", "rankrun "},      {"--dry-run", "3 ranks"},
};

static void write_to_full_disk(void)
{
    dup2(open("/dev/full", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
}

TEST_EACH_ONCE(a_listing_goes_to_stdout_and_fails_if_it_cannot, COUNT_OF(listings))
{
    process listing = process_run(JOB("-n", "3", listings[_i].flag));
    assert_status(listing, 0);
    assert_contains(listing.out, listings[_i].part);
    ck_assert_str_eq(listing.err, "");
    if (access("/dev/full", W_OK) < 0)
        test_skip("this machine has no /dev/full");
    listing = process_run_prepared(JOB("-n", "3", listings[_i].flag), write_to_full_disk);
    assert_status(listing, 125);
    assert_contains(listing.err, "cannot write to stdout");
}

TEST_ONCE(the_doctor_finds_a_machine_with_no_gpu_healthy)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    process doctor = process_run(ARGS(RANKRUN, "--doctor"));
    assert_status(doctor, 0);
    assert_contains(doctor.out, "memfd");
    assert_lacks(doctor.out, "FAILED");
}

static void write_script(const char *path, const char *text, mode_t mode)
{
    test_write_file(path, text);
    ck_assert_int_eq(chmod(path, mode), 0);
}

static const struct {
    const char *program;
    int status;
    const char *message;
} unstartables[] = {
    {"nowhere", 127, "command \"nowhere\" was not found; check its spelling and PATH"},
    {"LOGS=/var/log", 127, "no shell runs it, so put \"env\" first"},
    {"source", 127, "no shell runs it, so write sh -c"},
    {"train --steps 1", 127, "take the quotes off"},
    {"here", 127, "put \"./\" before it"},
    {"./bin", 126, "it is a folder"},
    {"plain", 126, "cannot run \"bin/plain\": permission denied"},
    {"orphaned", 127, "cannot run \"bin/orphaned\": its interpreter \"/no/such/shell\" was not found"},
    {"bin/windows", 127, "Windows line ends"},
    {"./loop", 126, "Too many levels of symbolic links"},
};

/* A folder that cannot be searched, as root's is in the PATH of "sudo -u", makes execvp() say EACCES for any name. */
TEST_EACH(a_program_that_cannot_be_run_is_explained, 2 * COUNT_OF(unstartables))
{
    size_t index = (size_t)_i / 2;
    write_script("here", "#!/bin/sh\n", 0755);
    write_script("bin/plain", "#!/bin/sh\n", 0644);
    write_script("bin/orphaned", "#!/no/such/shell\n", 0755);
    write_script("bin/windows", "#!/bin/sh\r\n", 0755);
    ck_assert(symlink("loop", "loop") == 0 && mkdir("closed", 0) == 0);
    setenv("PATH", _i % 2 ? "closed:bin" : "bin", 1);
    process job = process_run(JOB(unstartables[index].program));
    assert_status(job, unstartables[index].status);
    assert_contains(job.err, unstartables[index].message);
}

static const struct {
    const char *first_line; /* of the script that an installer has rewritten; %s is the test's folder */
    bool has_neighbour;
    const char *chosen;
} installations[] = {
    {"#!%s/named", true, "named"},
    {"#!%s/moved", true, "neighbour"},
    {"#!/bin/sh", true, "neighbour"},
    {"#!/bin/sh", false, "from PATH"},
};

TEST_EACH_ONCE(a_script_runs_under_the_python_that_rankrun_was_installed_into, COUNT_OF(installations))
{
    char folder[PATH_MAX];
    ck_assert_ptr_nonnull(getcwd(folder, sizeof folder));
    ck_assert_int_eq(process_run(ARGS("install", "-D", RANKRUN, "env/rankrun")).status, 0);
    write_script("env/.rankrun-python", test_format(installations[_i].first_line, folder), 0755);
    test_write_file("train.py", "");
    write_script("named", "#!/bin/sh\nprintf named\n", 0755);
    write_script("path/python3", "#!/bin/sh\nprintf 'from PATH'\n", 0755);
    if (installations[_i].has_neighbour)
        write_script("env/python3", "#!/bin/sh\nprintf neighbour\n", 0755);
    unsetenv("PYTHON_EXEC");
    setenv("PATH", "path", 1);
    process job = process_run(ARGS("env/rankrun", "--output", "raw", "train.py"));
    assert_status(job, 0);
    ck_assert_str_eq(job.out, installations[_i].chosen);
}
