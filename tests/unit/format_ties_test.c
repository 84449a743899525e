/* Ties from a file's metadata and from the caller give one memory several names. */
#include "base/scoped.h"
#include "format/checkpoint.h"
#include "support/harness.h"
#include "support/models.h"

#define PATH "model.safetensors"
#define OPEN_TIED(...)                                                                                                 \
    checkpoint_open(PATH, (checkpoint_tie[]){__VA_ARGS__}, COUNT_OF(((checkpoint_tie[]){__VA_ARGS__})), &model)

static checkpoint model;

static void assert_tied(const char *name, const char *owner_name)
{
    long index = tensor_find(model.tensors, model.tensor_count, name);
    long owner = tensor_find(model.tensors, model.tensor_count, owner_name);
    ck_assert(index >= 0 && owner >= 0);
    ck_assert_int_eq(model.tensors[index].owner, owner);
    ck_assert_int_eq(model.tensors[owner].owner, owner);
    ck_assert_uint_eq(model.tensors[index].nbytes, model.tensors[owner].nbytes);
    ck_assert_uint_eq(model.places[index].offset_bytes, model.places[owner].offset_bytes);
}

TEST(metadata_ties_only_a_new_name_to_a_stored_one)
{
    WRITE_MODEL(PATH, {"pt", .shape = {2}}, {"wte", .shape = {2}}, {"head", .tied_to = "wte"}, {"pt", .tied_to = "wte"},
                {"author", .tied_to = "someone"}, {"chained", .tied_to = "head"});
    assert_ok(checkpoint_open(PATH, NULL, 0, &model));
    ck_assert_uint_eq(model.tensor_count, 3);
    ck_assert_uint_eq(model.data_bytes, 16);
    assert_tied("head", "wte");
    assert_tied("pt", "pt");
    checkpoint_close(&model);
}

TEST(ties_chain_and_repeat_in_any_order)
{
    WRITE_MODEL(PATH, {"other", .shape = {1}}, {"wte", .shape = {2}});
    assert_ok(OPEN_TIED({"a", "z"}, {"z", "m"}, {"m", "wte"}, {"a", "wte"}, {"wte", "wte"}));
    ck_assert_uint_eq(model.tensor_count, 5);
    assert_tied("a", "wte");
    assert_tied("m", "wte");
    assert_tied("z", "wte");
    checkpoint_close(&model);
}

TEST(a_tie_that_the_file_records_may_be_given_again_either_way_round)
{
    WRITE_MODEL(PATH, {"head", .shape = {2}}, {"wte", .tied_to = "head"});
    assert_ok(OPEN_TIED({"head", "wte"}, {"wte", "head"}));
    assert_tied("wte", "head");
    checkpoint_close(&model);
}

TEST(a_stored_tensor_can_be_tied_to_one_like_it)
{
    WRITE_MODEL(PATH, {"head", .shape = {2}}, {"wte", .shape = {2}}, {"alias", .tied_to = "head"});
    assert_ok(OPEN_TIED({"head", "wte"}));
    assert_tied("head", "wte");
    assert_tied("alias", "wte");
    ck_assert_uint_eq(model.data_bytes, 8);
    checkpoint_close(&model);
}

static const struct {
    checkpoint_tie tie;
    const char *message;
} faults[] = {
    {{"head", "wte.wieght"}, "no tensor \"wte.wieght\"; did you mean \"wte.weight\"?"},
    {{"wte.weight", "lm_head"}, "swap the two"},
    {{"new", "absent"}, "cannot tie \"new\" to \"absent\": the model has no tensor \"absent\""},
    {{"bias", "wte.weight"}, "one is F32 [6] but the other F32 [2, 3]"},
    {{"fine", "bias"}, "already tied to \"wte.weight\""},
    {{"loop", "loop"}, "circle"},
};

TEST_EACH(a_bad_tie_is_pointed_out, COUNT_OF(faults))
{
    WRITE_MODEL(PATH, {"wte.weight", .shape = {2, 3}}, {"bias", .shape = {6}});
    assert_fails(OPEN_TIED({"fine", "wte.weight"}, faults[_i].tie), RANKRUN_E_INVALID, faults[_i].message);
    ck_assert_int_eq(model.failed_tie, 1);
}
