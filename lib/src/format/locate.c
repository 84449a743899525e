/* Finds the file that a model's path refers to. */
#include "format/locate.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>

#include "base/scoped.h"
#include "base/text.h"
#include "format/files.h"
#include "format/hub.h"
#include "format/model_config.h"

/* The kinds of file in a model's folder, in order of preference. */
typedef enum {
    KIND_USUAL_FILE, /* transformers tries this first, and then the usual index */
    KIND_USUAL_INDEX,
    KIND_OTHER_INDEX,
    KIND_DIFFUSERS_FILE,
    KIND_VARIANT_INDEX,
    KIND_SHARD,
    KIND_RANK_SLICES, /* of torch.distributed.checkpoint, where each file has parts of tensors */
    KIND_OTHER_FILE,
    KIND_PIPELINE,
    KIND_PYTORCH,
    KIND_GGUF,
    KIND_COUNT
} name_kind;

/* A name is of the first kind that it matches. */
static const struct {
    const char *pattern;
    name_kind kind;
} name_kinds[] = {
    {"model.safetensors", KIND_USUAL_FILE},
    {"model.safetensors.index.json", KIND_USUAL_INDEX},
    {"*.safetensors.index.json", KIND_OTHER_INDEX},
    {"diffusion_pytorch_model.safetensors", KIND_DIFFUSERS_FILE},
    {"*.safetensors.index.*.json", KIND_VARIANT_INDEX},
    {"*.safetensors.*.index.json", KIND_VARIANT_INDEX},
    {"shard-[0-9]*-model-[0-9]*-of-00001.safetensors", KIND_RANK_SLICES},
    {"*.safetensors", KIND_OTHER_FILE},
    {"model_index.json", KIND_PIPELINE},
    {"*.bin", KIND_PYTORCH},
    {"*.pt", KIND_PYTORCH},
    {"*.pth", KIND_PYTORCH},
    {"*.gguf", KIND_GGUF},
};

/* A folder's files of one kind. */
typedef struct {
    size_t count;
    char name[NAME_MAX + 1]; /* the one that sorts first */
} file_count;

/* As in "model-00001-of-00004.safetensors", which by itself would load as part of a model. */
static bool is_one_of_several_shards(const char *name)
{
    const char *total = strstr(name, "-of-0");
    return total && strtoul(total + strlen("-of-"), NULL, 10) > 1;
}

static void count_name(file_count counts[KIND_COUNT], const char *name)
{
    for (size_t i = 0; i < COUNT_OF(name_kinds); i++) {
        if (fnmatch(name_kinds[i].pattern, name, FNM_PERIOD) != 0) /* skips the "._NAME" files that macOS adds */
            continue;
        name_kind kind = name_kinds[i].kind;
        file_count *same_kind = &counts[kind == KIND_OTHER_FILE && is_one_of_several_shards(name) ? KIND_SHARD : kind];
        if (same_kind->count++ == 0 || strcmp(name, same_kind->name) < 0)
            snprintf(same_kind->name, sizeof same_kind->name, "%s", name);
        return;
    }
}

static rankrun_status count_files(const char *folder, file_count counts[KIND_COUNT])
{
    DIR *listing = opendir(folder);
    if (!listing)
        return error_system("cannot list the folder");
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            break;
        count_name(counts, entry->d_name);
    }
    rankrun_status status = errno ? error_system("cannot list the folder") : RANKRUN_OK;
    closedir(listing);
    return status;
}

static rankrun_status choose_file(const file_count counts[KIND_COUNT], file_path *chosen)
{
    /* A variant's index counts only if there are shards: downloading "*.json" brings every variant's index. */
    name_kind kind = KIND_USUAL_FILE;
    while (kind < KIND_COUNT && (!counts[kind].count || (kind == KIND_VARIANT_INDEX && !counts[KIND_SHARD].count)))
        kind++;
    if (kind == KIND_COUNT)
        return error_set(RANKRUN_E_INVALID, "the folder has no .safetensors file; download the weights into it");
    phrase name = text_quote(counts[kind].name);
    if (kind == KIND_PYTORCH || kind == KIND_GGUF)
        return error_set(RANKRUN_E_INVALID, "the folder has %s but no .safetensors file; %s", name.text,
                         kind == KIND_GGUF ? FIX_GGUF : FIX_PYTORCH);
    if (kind == KIND_PIPELINE)
        return error_set(RANKRUN_E_INVALID, "the folder is a diffusers pipeline, with a model in each subfolder; name "
                                            "one, as by adding \"/unet\" or \"/transformer\"");
    if (kind == KIND_SHARD)
        return error_set(RANKRUN_E_INVALID, "the folder has shard %s but no index; download its .index.json file too",
                         name.text);
    if (kind == KIND_RANK_SLICES && counts[kind].count > 1)
        return error_set(RANKRUN_E_INVALID,
                         "the folder is a distributed checkpoint, where %s has one rank's parts of the tensors; join "
                         "them with transformers' from_pretrained() and save_pretrained()",
                         name.text);
    bool competes_with_files = kind == KIND_VARIANT_INDEX || kind == KIND_RANK_SLICES;
    size_t count = counts[kind].count + (competes_with_files ? counts[KIND_OTHER_FILE].count : 0);
    if (count > 1)
        return error_set(RANKRUN_E_INVALID, "the folder has %zu models, such as %s; name the file of one", count,
                         name.text);
    return path_format(chosen, "%s", counts[kind].name);
}

static rankrun_status locate_in_folder(const char *folder, model_location *found)
{
    file_path name;
    rankrun_status status = model_config_find_weights(folder, &name);
    bool is_configured = name.text[0] != '\0';
    if (status == RANKRUN_OK && !is_configured) {
        file_count counts[KIND_COUNT] = {0};
        status = count_files(folder, counts);
        if (status == RANKRUN_OK)
            status = choose_file(counts, &name);
    }
    if (status == RANKRUN_OK)
        status = path_join(&found->path, folder, name.text);
    if (status != RANKRUN_OK)
        return status;
    if (is_configured && access(found->path.text, F_OK) < 0)
        return error_set(RANKRUN_E_INVALID,
                         "its config.json has \"transformers_weights\": %s, but there is no such file; download it, or "
                         "name another file in place of the folder",
                         text_quote(name.text).text);
    found->folder_length = strlen(found->path.text) - strlen(name.text);
    return RANKRUN_OK;
}

static rankrun_status locate_on_disk(const char *path, model_location *found)
{
    if (path_is_folder(path))
        return locate_in_folder(path, found);
    const char *slash = strrchr(path, '/');
    found->folder_length = slash ? (size_t)(slash + 1 - path) : 0;
    return path_format(&found->path, "%s", path);
}

static rankrun_status locate_in_hub(const char *id, model_location *found)
{
    file_path cached;
    rankrun_status status = hub_locate(id, &cached);
    if (status != RANKRUN_OK)
        return status;
    status = locate_on_disk(cached.text, found);
    return status == RANKRUN_OK ? status : error_wrap(status, "cached in %s", text_quote(cached.text).text);
}

rankrun_status locate_model(const char *request, model_location *found)
{
    const char *id = hub_id_of(request);
    if (id)
        return locate_in_hub(id, found);
    if (access(request, F_OK) < 0 && hub_has(request)) /* "org/name" is how every other tool spells a hub model */
        return error_set(RANKRUN_E_INVALID, "no such file or folder; for the model in the hub cache, put \"" HUB_PREFIX
                                            "\" before its name");
    return locate_on_disk(request, found);
}
