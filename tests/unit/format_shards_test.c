/* A model is found from its shard index, its folder or its name on the hub. */
#include <stdio.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/scoped.h"
#include "format/checkpoint.h"
#include "support/harness.h"
#include "support/models.h"

#define INDEX "m/model.safetensors.index.json"

static checkpoint model;

static rankrun_status open_model(const char *path)
{
    return checkpoint_open(path, NULL, 0, &model);
}

static void assert_leads_to(const char *path, const char *file)
{
    assert_ok(open_model(path));
    ck_assert_str_eq(model.files[0].path, file);
    checkpoint_close(&model);
}

TEST(hundreds_of_shards_load_with_few_descriptors)
{
    static model_tensor tensors[600];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = (model_tensor){test_format("t%03zu", i), .value = (double)i};
    model_write_shards("m", tensors, COUNT_OF(tensors), 300);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
    assert_ok(open_model(INDEX));
    ck_assert(model.tensor_count == COUNT_OF(tensors) && model.file_count == 300);
    for (size_t i = 0; i < model.tensor_count; i++) {
        scoped_fd fd = -1;
        float value;
        assert_ok(checkpoint_open_file(&model, model.places[i].file, &fd));
        ck_assert(io_read_at(fd, &value, sizeof value, model.places[i].offset_bytes));
        ck_assert_float_eq(value, (float)i);
    }
    ck_assert(checkpoint_is_current(&model));
    WRITE_MODEL("m/shard-299.safetensors", {.name = "other"});
    ck_assert(!checkpoint_is_current(&model));
    checkpoint_close(&model);
}

static void write_shards(void)
{
    WRITE_MODEL("m/1", {.name = "a"}, {.name = "b"});
    WRITE_MODEL("m/2", {.name = "c"});
    WRITE_MODEL("m/copy", {.name = "c"}, {.name = "d"});
    test_write_file("m/pointer", "version https://git-lfs.github.com/spec/v1\n");
}

TEST(an_index_may_have_a_byte_order_mark_other_members_and_ties)
{
    write_shards();
    test_write_file(INDEX, "\xef\xbb\xbf{\r\n\"metadata\":{\"total_size\":12,\"head\":\"c\",\"x\":[{}],\"n\":1},"
                           "\"v\":1.5,\"weight_map\":{\"c\":\"2\",\"b\":\"1\",\"a\":\"1\"},\"z\":true}\r\n");
    assert_ok(open_model("m"));
    ck_assert_uint_eq(model.tensor_count, 4);
    ck_assert_str_eq(model.tensors[model.tensors[3].owner].name, "c");
    ck_assert_ptr_null(model.warning);
    checkpoint_close(&model);
}

static const struct {
    const char *weight_map;
    const char *loaded; /* each tensor, and its shard */
    const char *warning;
} disagreements[] = {
    {"\"a\":\"1\"", "a m/1, b m/1, ", "\"b\" is one which the index does not list, and is taken from shard \"1\""},
    {"\"b\":\"1\"", "a m/1, b m/1, ", "\"a\" is one which the index does not list"},
    {"\"c\":\"2\",\"y\":\"2\",\"z\":\"2\"", "c m/2, ",
     "\"y\" is left out: the index puts it in shard \"2\", which lacks it (and 1 more like it)"},
    {"\"a\":\"1\",\"b\":\"2\",\"c\":\"2\"", "a m/1, b m/1, c m/2, ", "\"b\" is taken from shard \"1\", though"},
    {"\"d\":\"copy\",\"c\":\"2\"", "c m/copy, d m/copy, ",
     "\"c\" is in several shards, and is taken from the last, \"copy\"\nmodel \"" INDEX "\": tensor \"c\" is taken"},
};

TEST_EACH(the_shards_decide_where_the_index_differs_and_that_is_said, COUNT_OF(disagreements))
{
    write_shards();
    test_write_file(INDEX, test_format("{\"weight_map\":{%s}}", disagreements[_i].weight_map));
    assert_ok(open_model(INDEX));
    const char *loaded = "";
    for (size_t i = 0; i < model.tensor_count; i++)
        loaded = test_format("%s%s %s, ", loaded, model.tensors[i].name, model.files[model.places[i].file].path);
    ck_assert_str_eq(loaded, disagreements[_i].loaded);
    assert_contains(model.warning, disagreements[_i].warning);
    checkpoint_close(&model);
}

static const struct {
    const char *weight_map;
    const char *message;
} faults[] = {
    {"\"c\":\"2\",\"c\":\"2\"", "\"c\" appears twice in \"weight_map\""},
    {"\"c\":\"3\"", "shard \"3\": no such file"},
    {"\"c\":\"pointer\"", "shard \"pointer\": it is a Git LFS pointer"},
    {"\"c\":\"model.safetensors.index.json\"", "it is JSON, not weights"},
    {"\"c\":\".\"", "it is a folder"},
    {"\"c\":2", "no file name for tensor \"c\""},
    {"},\"weight_map\":{", "appears twice"},
};

TEST_EACH(a_bad_index_or_shard_is_named, COUNT_OF(faults))
{
    write_shards();
    test_write_file(INDEX, test_format("{\"weight_map\":{%s}}", faults[_i].weight_map));
    assert_fails(open_model(INDEX), RANKRUN_E_INVALID, faults[_i].message);
}

TEST(an_index_past_the_limit_is_not_read)
{
    test_write_file(INDEX, "{\"weight_map\":{");
    ck_assert_int_eq(truncate(INDEX, 100000001), 0);
    assert_fails(open_model(INDEX), RANKRUN_E_LIMIT, "100 MB");
}

TEST(a_folder_gives_its_one_model_or_says_why_not)
{
    test_write_file("m/config.json", "{}");
    assert_fails(open_model("m"), RANKRUN_E_INVALID, "has no .safetensors file");
    test_write_file("m/pytorch_model.bin", "PK");
    assert_fails(open_model("m"), RANKRUN_E_INVALID,
                 "has \"pytorch_model.bin\" but no .safetensors file; load it in the script, inside "
                 "rankrun.load_once(), or convert");
    WRITE_MODEL("m/model-00001-of-00002.safetensors", {.name = "a"});
    assert_fails(open_model("m"), RANKRUN_E_INVALID, "but no index");
    ck_assert_int_eq(rename("m/model-00001-of-00002.safetensors", "m/b.safetensors"), 0);
    test_write_file("m/._b.safetensors", "");
    assert_leads_to("m/", "m/b.safetensors");
    WRITE_MODEL("m/a.safetensors", {.name = "a"});
    assert_fails(open_model("m"), RANKRUN_E_INVALID, "has 2 models, such as \"a.safetensors\"");
    model_write_shards("m", &(model_tensor){.name = "a"}, 1, 1);
    assert_leads_to("m", "m/shard-0.safetensors");
    WRITE_MODEL("m/model.safetensors", {.name = "a"});
    assert_leads_to("m", "m/model.safetensors");
}

static const struct {
    const char *files;
    const char *chosen;
    const char *message;
} folders[] = {
    {"model.fp16.safetensors model.safetensors", "model.safetensors", NULL},
    {"diffusion_pytorch_model.fp16.safetensors diffusion_pytorch_model.safetensors",
     "diffusion_pytorch_model.safetensors", NULL},
    {"model.safetensors.index.fp16.json model.fp16-00001-of-00002.safetensors", "model.fp16-00001-of-00002.safetensors",
     NULL},
    {"model.safetensors.index.fp32.json model.fp16.safetensors", "model.fp16.safetensors", NULL},
    {"model.safetensors.index.fp32.json model.fp16.safetensors model.fp32-00001-of-00002.safetensors", NULL,
     "has 2 models"},
    {"model_index.json", NULL, "diffusers pipeline"},
    {"shard-00001-model-00001-of-00001.safetensors shard-00002-model-00001-of-00001.safetensors", NULL,
     "distributed checkpoint"},
};

TEST_EACH(a_variant_is_taken_only_where_there_is_no_other_model, COUNT_OF(folders))
{
    const char *last = strrchr(folders[_i].files, ' ');
    for (char *rest = test_format("%s", folders[_i].files), *name; (name = strsep(&rest, " "));) {
        if (strstr(name, ".json"))
            test_write_file(test_format("m/%s", name),
                            test_format("{\"weight_map\":{\"a\":\"%s\"}}", last ? last + 1 : ""));
        else
            WRITE_MODEL(test_format("m/%s", name), {.name = "a"});
    }
    if (folders[_i].chosen)
        assert_leads_to("m", test_format("m/%s", folders[_i].chosen));
    else
        assert_fails(open_model("m"), RANKRUN_E_INVALID, folders[_i].message);
}

static const struct {
    const char *config;
    const char *chosen;
    const char *message;
} configs[] = {
    {"{\"a\":[-Infinity,\"},\\\"\"],\"b\":NaN,\"transformers_weights\":\"other\",\"c\":1}", "m/other", NULL},
    {"{\"transformers_weights\":\"sub/index\"}", "m/other", NULL},
    {"{\"transformers_weights\":null}", "m/model.safetensors", NULL},
    {"{\"text_config\":{\"transformers_weights\":\"other\"}}", "m/model.safetensors", NULL},
    {"not JSON", "m/model.safetensors", NULL},
    {"{\"transformers_weights\":\"gone\"}", NULL, "\"gone\", but there is no such file"},
    {"{\"transformers_weights\":\"../m/other\"}", NULL, "inside the model's folder"},
    {"{\"transformers_weights\":7}", NULL, "inside the model's folder"},
    {"{\"transformers_weights\":\"other\",\"a\":[\"", NULL, "its config.json: bad JSON"},
};

TEST_EACH(config_json_may_name_the_weights, COUNT_OF(configs))
{
    WRITE_MODEL("m/model.safetensors", {.name = "a"});
    WRITE_MODEL("m/other", {.name = "a"});
    test_write_file("m/sub/index", "{\"weight_map\":{\"a\":\"other\"}}");
    test_write_file("m/config.json", configs[_i].config);
    if (configs[_i].chosen)
        assert_leads_to("m", configs[_i].chosen);
    else
        assert_fails(open_model("m"), RANKRUN_E_INVALID, configs[_i].message);
}

/* As in a real cache, each file of the snapshot is a link to a blob of another name. Gives the shard's path. */
static const char *write_snapshot(const char *cache, const char *commit)
{
    const char *root = test_format("%s/models--org--name", cache);
    const char *shard = test_format("%s/snapshots/%s/shard", root, commit);
    WRITE_MODEL(test_format("%s/blobs/%s", root, commit), {.name = "a"});
    test_write_file(test_format("%s/blobs/index", root), "{\"weight_map\":{\"a\":\"shard\"}}");
    test_write_file(test_format("%s/snapshots/%s/config.json", root, commit), "{}");
    ck_assert_int_eq(symlink(test_format("../../blobs/%s", commit), shard), 0);
    const char *index = test_format("%s/snapshots/%s/model.safetensors.index.json", root, commit);
    ck_assert_int_eq(symlink("../../blobs/index", index), 0);
    test_write_file(test_format("%s/refs/main", root), commit);
    return shard;
}

TEST(each_variable_that_names_the_hub_cache_beats_the_one_before)
{
    const char *const places[][3] = {
        {"HOME", "home", "home/.cache/huggingface/hub"},
        {"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"},
        {"HF_HOME", "~/hf", "home/hf/hub"},
        {"HUGGINGFACE_HUB_CACHE", "$XDG_CACHE_HOME/${HOME}s/$NOT_SET/${", "xdg/homes/$NOT_SET/${"},
        {"HF_HUB_CACHE", "cache", "cache"},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++)
        unsetenv(places[i][0]);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        setenv(places[i][0], places[i][1], 1);
        assert_leads_to("hf:org/name", write_snapshot(places[i][2], "c0ffee"));
    }
}

TEST(the_hubs_own_cache_comes_first_and_then_the_others_that_a_variable_may_mean)
{
    setenv("HF_HUB_CACHE", "", 1);
    setenv("HUGGINGFACE_HUB_CACHE", "next", 1);
    setenv("TRANSFORMERS_CACHE", "older", 1);
    const char *const caches[] = {"older", "next", "."};
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        assert_leads_to("hf:org/name", write_snapshot(caches[i], "c0ffee"));
}

TEST(a_hub_name_may_go_on_to_a_folder_or_a_file)
{
    setenv("HF_HUB_CACHE", "cache", 1);
    const char *shard = write_snapshot("cache", "01d");
    const char *part = "cache/models--org--name/snapshots/01d/unet/model.safetensors";
    WRITE_MODEL(part, {.name = "a"});
    assert_leads_to("hf:org/name/unet", part);
    assert_leads_to("hf:org/name/unet/@01d", part);
    assert_leads_to("hf:org/name/model.safetensors.index.json@main", shard);
    assert_fails(open_model("hf:org/name/vae"), RANKRUN_E_INVALID, "check the path inside the model");
}

TEST(a_revision_is_a_branch_or_a_commit_and_a_moved_branch_is_a_change)
{
    setenv("HF_HUB_CACHE", "cache", 1);
    const char *older = write_snapshot("cache", "01d"), *newer = write_snapshot("cache", "2e3");
    test_write_file("cache/models--org--name/refs/refs/pr/1", "01d\n");
    assert_leads_to("hf:org/name@main", newer);
    assert_leads_to("hf:org/name@01d", older);
    assert_leads_to("hf:org/name@refs/pr/1", older);
    assert_ok(open_model("hf:org/name"));
    ck_assert(checkpoint_is_current(&model));
    test_write_file("cache/models--org--name/refs/main", "01d");
    ck_assert(!checkpoint_is_current(&model));
    checkpoint_close(&model);
}

TEST(a_hub_model_that_is_not_found_comes_with_the_fix)
{
    setenv("HF_HUB_CACHE", "cache", 1);
    write_snapshot("cache", "01d");
    assert_fails(open_model("hf:org/other"), RANKRUN_E_INVALID,
                 "cache \"cache\"; fetch it with: hf download org/other");
    assert_fails(open_model("hf:gpt2"), RANKRUN_E_INVALID, "hf download gpt2");
    assert_fails(open_model("hf:org/name@v2"), RANKRUN_E_INVALID, "hf download org/name --revision \"v2\"");
    assert_fails(open_model("org/name"), RANKRUN_E_INVALID, "put \"hf:\" before");
    const char *const malformed[] = {"hf:",         "hf:org/",      "hf://org/name",
                                     "hf:a/b/../c", "hf:org/name@", "hf:org/name@.."};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_fails(open_model(malformed[i]), RANKRUN_E_INVALID, "as hf:org/name");
}
