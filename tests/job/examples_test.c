/* The example programs do what they say, under each start method. */
#include <signal.h>
#include <stdlib.h>

#include "support/models.h"
#include "support/process.h"

#define START "start.safetensors"
#define TEXT "text.txt"

static const char bytelm[] = BIN_DIR "/bytelm";
static const char pipeline[] = BIN_DIR "/pipeline";
static const char list_tensors[] = BIN_DIR "/list_tensors";

#define TRAIN(result) "--model", START, bytelm, "train", TEXT, "--steps", "20", "--batch", "18", "--save", result

/* Gives the output of a command that must succeed. */
static const char *run(const char *const *argv)
{
    process finished = process_run(argv);
    assert_status(finished, 0);
    return finished.out;
}

static void write_inputs(void)
{
    test_write_file(TEXT, "the cat sat on the mat, and the rat sat on the hat\n");
    run(ARGS(bytelm, "init", START));
}

static double number_after(const char *text, const char *label)
{
    assert_contains(text, label);
    return strtod(strstr(text, label) + strlen(label), NULL);
}

static void assert_loss_falls(const char *output)
{
    ck_assert_double_lt(number_after(output, " -> "), 0.7 * number_after(output, "step 1: loss "));
}

static double difference(const char *first, const char *second)
{
    return strtod(run(ARGS(bytelm, "compare", first, second)), NULL);
}

static bool tensor_is_same(const char *first_path, const char *second_path, const char *name)
{
    rankrun_bundle *first = NULL, *second = NULL;
    assert_ok(rankrun_bundle_load(first_path, RANKRUN_READONLY, RANKRUN_CPU, &first));
    assert_ok(rankrun_bundle_load(second_path, RANKRUN_READONLY, RANKRUN_CPU, &second));
    const rankrun_tensor *a = rankrun_bundle_find(first, name), *b = rankrun_bundle_find(second, name);
    bool same = memcmp(a->data, b->data, a->nbytes) == 0;
    rankrun_bundle_release(first);
    rankrun_bundle_release(second);
    return same;
}

TEST_ONCE(four_ranks_match_one_process_unless_they_share_their_weights)
{
    write_inputs();
    assert_loss_falls(run(JOB("-n", "1", TRAIN("one"))));
    assert_loss_falls(run(JOB("-n", "4", "--policy", "clone", TRAIN("clone"))));
    run(JOB("-n", "4", "--policy", "shared", TRAIN("shared")));
    ck_assert_double_lt(difference("one", "clone"), 1e-5);
    ck_assert_double_gt(difference("one", "shared"), 1e-2);
}

#define KEEPING "-n", "2", "--max-restarts", "1", "--keep-dir", "state", "-v", TRAIN("resumed"), "--keep", "--steps"

TEST_ONCE(a_trainer_that_is_killed_and_then_stopped_goes_on_to_the_same_bits)
{
    write_inputs();
    process job = process_start(JOB(KEEPING, "1000000"), NULL);
    process_await_err(&job, "rank 1 has pid", 1);
    process_await_out(&job, "step 50: ", 1);
    kill(process_pid_in(strstr(job.err, "rank 1 has pid")), SIGKILL);
    process_await_out(&job, ": loss", text_count(job.out, ": loss") + 2);
    kill(job.pid, SIGTERM);
    ck_assert_int_eq(process_finish(&job), 128 + SIGTERM);
    ck_assert_int_eq(text_count(job.out, "step 1: "), 1);

    const char *steps = test_format("%d", 50 * text_count(job.out, ": loss") + 50);
    assert_lacks(run(JOB(KEEPING, steps)), "step 1: ");
    run(JOB("-n", "2", TRAIN("whole"), "--steps", steps));
    ck_assert_double_eq(difference("whole", "resumed"), 0);
}

TEST(the_trained_bits_are_those_of_spawn_and_clone)
{
    write_inputs();
    run(ARGS(RANKRUN, "--start-method", "spawn", "-n", "4", "--policy", "clone", TRAIN("reference")));
    run(JOB("-n", "4", "--policy", "clone", TRAIN("clone")));
    run(JOB("-n", "4", "--policy", "cow", TRAIN("cow")));
    ck_assert_double_eq(difference("reference", "clone"), 0);
    ck_assert_double_eq(difference("reference", "cow"), 0);
}

TEST(hogwild_learns_from_every_rank_only_through_shared_weights)
{
    write_inputs();
    run(JOB("-n", "4", "--policy", "shared", TRAIN("shared"), "--hogwild"));
    run(JOB("-n", "4", "--policy", "clone", TRAIN("alone"), "--hogwild"));
    const char *shared = run(JOB("--model", "shared", bytelm, "train", TEXT, "--steps", "1"));
    const char *alone = run(JOB("--model", "alone", bytelm, "train", TEXT, "--steps", "1"));
    ck_assert_double_lt(number_after(shared, "step 1: loss "), number_after(alone, "step 1: loss "));
}

TEST(readonly_tensors_stay_frozen_while_the_rest_train)
{
    write_inputs();
    run(JOB("-n", "2", "--policy", "readonly", "--policy", "head.*=clone", TRAIN("tuned")));
    ck_assert(tensor_is_same(START, "tuned", "embed.weight") && tensor_is_same(START, "tuned", "hidden.bias"));
    ck_assert(!tensor_is_same(START, "tuned", "head.weight") && !tensor_is_same(START, "tuned", "head.bias"));
}

TEST(the_trainer_saves_on_sigusr1_and_runs_on)
{
    write_inputs();
    process job = process_start(JOB("-n", "2", TRAIN("latest"), "--steps", "1000000000"), NULL);
    process_await_out(&job, "step 1: loss", 1);
    for (int saves = 1; saves <= 2; saves++) {
        ck_assert_int_eq(kill(job.pid, SIGUSR1), 0);
        process_await_out(&job, "saved latest at step", saves);
    }
    ck_assert_int_eq(kill(job.pid, SIGTERM), 0);
    process_finish(&job);
    assert_status(job, 128 + SIGTERM);
    ck_assert_double_gt(difference(START, "latest"), 0);
}

static void assert_refused(const char *const *argv, const char *message)
{
    process finished = process_run(argv);
    assert_status(finished, 1);
    assert_contains(finished.err, message);
}

TEST_ONCE(the_examples_say_what_is_wrong_with_their_input)
{
    write_inputs();
    WRITE_MODEL("other", {"embed.weight", .shape = {2, 2}});
    test_write_file("short", "abcd");
    assert_refused(JOB("--model", "other", bytelm, "train", TEXT), "no suitable embed.weight");
    assert_refused(ARGS(bytelm, "train", "short"), "more than 4 bytes");
    assert_refused(ARGS(bytelm, "train", TEXT, "--steps", "ten"), "--steps takes a whole number");
    assert_refused(JOB("-n", "2", "--model", START, pipeline, TEXT), "take 3 ranks");
}

TEST(each_rank_lists_each_tensor_with_its_policy_and_checksum)
{
    /* "123456789" is the standard check for a CRC; the letters' sum is from Python's zlib.crc32(). */
    WRITE_MODEL("model", {"digits", RANKRUN_U8, .shape = {3, 3}, .value = '1', .step = 1},
                {"letters", RANKRUN_F16, .shape = {13}, .value = 'a', .step = 1}, {"empty", .ndim = 1},
                {"tied\n", .tied_to = "digits"});
    const char *output = run(JOB("-n", "2", "--model", "model", "--policy", "1:readonly", list_tensors));
    ck_assert_int_eq(text_count(output, "\n"), 8);
    for (int rank = 0; rank < 2; rank++) {
        const char *policy = rank ? "readonly" : "cow";
        assert_contains(output, test_format("%d digits U8 [3,3] %s cbf43926\n", rank, policy));
        assert_contains(output, test_format("%d letters F16 [13] %s 4c2750bd\n", rank, policy));
        assert_contains(output, test_format("%d empty F32 [0] %s 00000000\n", rank, policy));
        assert_contains(output, test_format("%d tied\\x0a U8 [3,3] %s cbf43926\n", rank, policy));
    }
}

TEST_ONCE(the_pipeline_learns_the_same_with_any_number_of_producers)
{
    write_inputs();
    const char *output = run(JOB("-n", "3", "--model", START, pipeline, TEXT, "--steps", "10"));
    ck_assert_double_lt(number_after(output, "step 10: loss "), 0.8 * number_after(output, "step 0: loss "));
    ck_assert_str_eq(run(JOB("-n", "5", "--model", START, pipeline, TEXT, "--steps", "10")), output);
}
