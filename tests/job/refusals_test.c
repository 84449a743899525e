/* Bad input ends with status 2 and its cause before any rank starts, and the checks alone start nothing. */
#include <jansson.h>
#include <sys/stat.h>

#include "base/scoped.h"
#include "support/probe.h"

static void write_inputs(void)
{
    WRITE_MODEL("m.safetensors", {"ln_f.weight", .shape = {4}}, {"wte.weight", .shape = {8}});
    model_write_raw("cut.safetensors", "{\"a\":{\"dtype\":\"U8\",\"shape\":[100],\"data_offsets\":[0,100]}}", 50);
    model_write_raw("huge.safetensors",
                    "{\"a\":{\"dtype\":\"U8\",\"shape\":[68719476736],\"data_offsets\":[0,68719476736]}}", 68719476736);
    test_write_file("typo.ini", "[model]\npolicy = clon\n");
    test_write_file("env.ini", "[env]\nWORLD_SIZE = 8\n");
    test_write_file("gpus.ini", "[env]\nCUDA_VISIBLE_DEVICES = 0\n");
}

static const struct {
    const char *flags;
    const char *cause;
} bad_inputs[] = {
    {"--ranks 0", "--ranks"},
    {"-n 4097", "4096"},
    {"--modell m.safetensors", "did you mean \"--model\"?"},
    {"-c missing.ini", "missing.ini"},
    {"-c typo.ini", "typo.ini:2: unknown policy \"clon\"; did you mean \"clone\"?"},
    {"-c env.ini", "env.ini:2: rankrun sets WORLD_SIZE itself"},
    {"--model missing.safetensors", "missing.safetensors"},
    {"--model cut.safetensors", "cut.safetensors"},
    {"--model m.safetensors --tie lm_head=wpe.weight", "wpe.weight"},
    {"--model m.safetensors --policy ln_g.*=clone", "matches no tensor; did you mean \"ln_f.*\"?"},
    {"-n 2 --policy 2:clone", "rank 2 is outside the job"},
    {"--device cuda:63", "GPU"},
    {"-c gpus.ini -n 2 --virtual-local-rank", "no GPU for local rank 1"},
    {"-n 4096 --model huge.safetensors --policy clone", "not enough memory: the plan needs 256.1 TiB"},
};

TEST_EACH_ONCE(bad_input_is_refused_with_its_cause_before_any_rank_starts, COUNT_OF(bad_inputs))
{
    write_inputs();
    const char *const actions[] = {"", "--check", "--dry-run"};
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        process job = process_run(probe_command(test_format("%s %s", actions[i], bad_inputs[_i].flags), "place"));
        assert_status(job, 2);
        ck_assert_str_eq(job.out, "");
        ck_assert_msg(strncmp(job.err, "rankrun: ", strlen("rankrun: ")) == 0, "%s", job.err);
        assert_contains(job.err, bad_inputs[_i].cause);
    }
}

static void write_program(const char *path, const char *text)
{
    test_write_file(path, text);
    ck_assert_int_eq(chmod(path, 0755), 0);
}

static void write_programs(void)
{
    write_program("fine", "#! /bin/sh -e\n");
    write_program("bare", "exit 0\n");
    write_program("orphan", "#!/no/such/interpreter\n");
    write_program("nested", "#!./orphan\n");
    write_program("broken/fine", "#!/no/such/interpreter\n");
    write_program("prog0", "#!/bin/sh\n");
    test_write_file("plain", "text");
    WRITE_MODEL("large", {"a", .shape = {100000}});
    test_write_file("path.ini", "[env]\nPATH = plain:broken:\n");
    test_write_file("rank.ini", "[rank 0]\nenv.PATH = .\n");
    test_write_file("long.ini", test_format("[env]\nLONG = %0*d\n", 32 * getpagesize(), 0));
    const char *script = "LC_ALL=C sed 's,/ld-,/no-,' /bin/true >loaderless && chmod +x loaderless";
    process_must_succeed(ARGS("sh", "-c", script));
}

static const struct {
    const char *command; /* for the shell, with rankrun as "$@" */
    int status;
    const char *cause;
} starts[] = {
    {"\"$@\" ./missing", 127, "\"./missing\" was not found"},
    {"\"$@\" fine", 127, "put \"./\" before it"},
    {"\"$@\" ./plain", 126, "chmod +x"},
    {"\"$@\" ./broken", 126, "it is a folder"},
    {"\"$@\" ./orphan", 127, "its interpreter \"/no/such/interpreter\""},
    {"\"$@\" ./nested", 127, "its interpreter"},
    {"\"$@\" ./loaderless", 127, "its dynamic loader"},
    {"\"$@\" -c long.ini true", 126, "too long"},
    {"\"$@\" --start-method fork -c rank.ini fine", 127, "\"fine\""},
    {"PYTHON_EXEC=no-python \"$@\" train.py", 127, "\"no-python\" was not found"},
    {"PYTHON_EXEC=true \"$@\" train.py", 2, "can't open file \"train.py\""},
    {"\"$@\" --log-dir plain/logs true", 2, "log folder in \"plain/logs\""},
    {"\"$@\" --log-dir /proc/new/logs true", 2, "log folder"},
    {"\"$@\" --log-dir new/$(printf %0256d 0)/logs true", 2, "too long"},
    {"TMPDIR=missing \"$@\" --redirects 1 true", 2, "log folder in \"missing\""},
    {"\"$@\" --report missing/report true", 2, "--report"},
    {"ln -sf missing/report link; \"$@\" --report link true", 2, "--report"},
    {"ln -sf ../linked broken/link; \"$@\" --report broken/link true", 0, NULL},
    {"\"$@\" --report broken true", 2, "--report"},
    {"\"$@\" --report plain true", 2, "is not a report"},
    {"ulimit -n 64; \"$@\" -n 100 true", 2, "descriptors"},
    {"ulimit -f 100; \"$@\" --model large true", 2, "raise \"ulimit -f\""},
    {"ulimit -f 10; \"$@\" true", 2, "raise \"ulimit -f\""},
    {"\"$@\" ./bare", 0, NULL},
    {"\"$@\" -c path.ini fine", 0, NULL},
    {"\"$@\" -c rank.ini fine", 0, NULL},
    {"\"$@\" './prog${local_rank}'", 0, NULL},
    {"PYTHON_EXEC=./fine \"$@\" in-a-container.py", 0, NULL},
    {"TMPDIR=missing \"$@\" true", 0, NULL},
    {"\"$@\" --tie a=b true", 0, "no model"},
};

TEST_EACH_ONCE(a_check_ends_as_the_run_does_if_no_rank_can_start, COUNT_OF(starts))
{
    write_programs();
    process check = process_run(ARGS("sh", "-c", starts[_i].command, "sh", RANKRUN, "--check"));
    process job = process_run(ARGS("sh", "-c", starts[_i].command, "sh", RANKRUN));
    assert_status(check, starts[_i].status);
    assert_status(job, starts[_i].status);
    if (starts[_i].cause)
        assert_contains(check.err, starts[_i].cause);
    if (starts[_i].status != 0)
        ck_assert_str_eq(check.err, job.err);
}

TEST_ONCE(a_check_finds_that_the_fork_server_is_not_installed)
{
    test_write_file("train.py", "");
    const char *script = "PYTHON_EXEC=$1 exec \"$0\" --check --start-method forkserver train.py";
    process_must_succeed(ARGS("sh", "-c", script, RANKRUN, "true"));
    process check = process_run(ARGS("sh", "-c", script, RANKRUN, "false"));
    assert_status(check, 1);
    assert_contains(check.err, "forkserver needs the rankrun package");
}

TEST(a_check_leaves_the_disk_as_it_was)
{
    test_write_file("old.json", "{}");
    const char *const *list = ARGS("sh", "-c", "ls -AR; cat old.json");
    process before = process_run(list);
    process_must_succeed(JOB("--check", "--log-dir", "new/logs", "--report", "new.json", "true"));
    process_must_succeed(JOB("--check", "--log-dir", ".", "--report", "old.json", "true"));
    process after = process_run(list);
    ck_assert_str_eq(after.out, before.out);
}

TEST_ONCE(faults_of_the_config_and_of_the_plan_come_in_one_run)
{
    write_inputs();
    test_write_file("job.ini", "[job]\nranks = 2\ngrase = 1s\n[model]\npath = m.safetensors\nclone = wte.wieght\n"
                               "[rank 5]\npolicy = cow\n");
    process job = process_run(probe_command("-c job.ini", "place"));
    assert_status(job, 2);
    assert_contains(job.err, "job.ini:3: ");
    assert_contains(job.err, "job.ini:6: ");
    assert_contains(job.err, "job.ini:7: ");
}

TEST(a_job_needs_a_program_but_its_check_does_not)
{
    write_inputs();
    process job = process_run(JOB("--model", "m.safetensors"));
    assert_status(job, 2);
    process check = process_run(JOB("--model", "m.safetensors", "--check"));
    assert_status(check, 0);
}

TEST(a_dry_run_needs_no_program_on_disk)
{
    process_must_succeed(JOB("--dry-run", "./missing"));
}

TEST(a_dry_run_prints_the_plan_and_starts_nothing)
{
    write_inputs();
    const char *out = probe_output("-n 4 --model m.safetensors --policy 0:wte.*=shared --dry-run", "echo=ran");
    assert_contains(out, "cow on 1-3; shared on 0\n");
    assert_lacks(out, "echo");
}

TEST(a_dry_run_as_json_prints_nothing_else)
{
    write_inputs();
    const char *out = probe_output("-n 4 --model m.safetensors --dry-run --json", "echo=ran");
    json_t *document = json_loads(out, 0, NULL);
    ck_assert_msg(json_array_size(json_object_get(document, "ranks")) == 4, "%s", out);
    json_decref(document);
}
