/* Bad input ends with status 2 and its cause before any rank starts, and the checks alone start nothing. */
#include <jansson.h>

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

TEST_EACH(bad_input_is_refused_with_its_cause_before_any_rank_starts, COUNT_OF(bad_inputs))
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

TEST(faults_of_the_config_and_of_the_plan_come_in_one_run)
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
