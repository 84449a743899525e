/* Whatever a tensor, a file or a setting is called, what the launcher prints about it is text, and its JSON is JSON. */
#include <jansson.h>
#include <signal.h>
#include <string.h>

#include "base/scoped.h"
#include "base/text.h"
#include "support/probe.h"

#define AWKWARD "\"'\\\x1b[2J\r\n\x7f\xc2\x9b重😀"

/* One of three long names has a character across any place where a message may cut it. */
static const char *odd_name(int index)
{
    const char *name = index == 0 ? AWKWARD : &"xx"[index % 3];
    for (int i = index == 0 ? 0 : index <= 3 ? 127 : 800; i > 0; i--)
        name = test_format("%s重", name);
    return name;
}

enum {
    NAME_COUNT = 7
};

static void assert_text(const char *text)
{
    for (const char *at = text; *at; at += text_character_bytes(at)) {
        bool is_control = ((unsigned char)*at < ' ' && *at != '\n') || *at == '\x7f' || strncmp(at, "\xc2\x9b", 2) == 0;
        if (text_character_bytes(at) == 0 || is_control)
            ck_abort_msg("byte %td is not text in: %.3000s", at - text, text);
    }
}

static json_t *json_of(const char *text)
{
    json_error_t fault;
    json_t *document = json_loads(text, 0, &fault);
    ck_assert_msg(document, "%s in: %.3000s", fault.text, text);
    return document;
}

static void assert_ends_in_text(const char *const *argv, int status)
{
    process job = process_run(argv);
    assert_status(job, status);
    assert_text(job.out);
    assert_text(job.err);
    ck_assert_int_eq(text_count(job.err, "\n"), text_count(test_format("\n%s", job.err), "\nrankrun: "));
    ck_assert_uint_gt(job.out_bytes + job.err_bytes, 0);
}

TEST_EACH(a_refusal_that_repeats_an_odd_name_is_text, NAME_COUNT)
{
    const char *name = odd_name(_i);
    WRITE_MODEL("m", {name, .shape = {1}});
    test_write_file(AWKWARD "\xff", test_format("[%s]\n[job]\n%s = 1\n", name, name));
    const char *const flags[] = {
        test_format("--%s", name),           test_format("--bind=%s", name),
        test_format("--model=%s\xff", name), test_format("--policy=%sy=cow", name),
        test_format("--tie=a=%sy", name),    test_format("--config=%s", name),
        "--config=" AWKWARD "\xff",          "--nnodes=\r1:2",
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        assert_ends_in_text(ARGS(RANKRUN, "--report=report", "--model=m", flags[i], "echo", name), 2);
        json_decref(json_of(test_read_file("report")));
    }
}

TEST(the_plan_and_the_report_spell_a_stray_byte_alike)
{
    WRITE_MODEL("m\xff", {"w", .shape = {1}});
    assert_contains(process_run(ARGS(RANKRUN, "--dry-run", "--json", "--model=m\xff")).out, "\"m\ufffd\"");
    assert_contains(process_run(ARGS(RANKRUN, "--report=/dev/stdout", "--rdzv-id=m\xff", "true")).out, "\"m\ufffd\"");
}

TEST_EACH(a_plan_and_a_failure_that_show_an_odd_name_are_text, NAME_COUNT)
{
    const char *name = odd_name(_i), *model = "--model=" AWKWARD "\xff";
    WRITE_MODEL(AWKWARD "\xff", {name, RANKRUN_U8, .shape = {100}});
    assert_ends_in_text(ARGS(RANKRUN, "--dry-run", model), 0);
    assert_ends_in_text(ARGS(RANKRUN, "-v", "--rdzv-id=" AWKWARD "\xff", "true"), 0);
    assert_ends_in_text(ARGS(RANKRUN, "--print-config", model, name), 0);
    assert_ends_in_text(ARGS(RANKRUN, "-v", "--report=report", model, "--policy=readonly", PROBE, "model",
                             test_format("mark=%s", name)),
                        128 + SIGSEGV);
    json_decref(json_of(test_read_file("report")));

    json_t *plan = json_of(process_run(ARGS(RANKRUN, "--dry-run", "--json", model)).out);
    const char *listed = "";
    ck_assert_int_eq(json_unpack(plan, "{s{s[{s[s!]}]}}", "model", "groups", "tensors", &listed), 0);
    ck_assert(strcmp(listed, name) == 0);
    json_decref(plan);
}
