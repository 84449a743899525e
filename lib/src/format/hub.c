/* Finds a model in the Hugging Face hub's local cache. */
#include "format/hub.h"

#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/expand.h"

#define HUB_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

/* The ways to read the environment, in the order in which they are tried. They usually agree. */
typedef enum {
    CACHE_OF_HUB,           /* as in huggingface_hub's constants.py, where an empty variable is the current folder */
    CACHE_IGNORING_EMPTY,   /* the same, but an empty variable counts as unset */
    CACHE_OF_TRANSFORMERS_4 /* the same again, but transformers 4's own variables come first */
} cache_rule;

static const struct {
    const char *variable;
    const char *rest;
    bool is_for_transformers_4;
} cache_places[] = {
    {"TRANSFORMERS_CACHE", "", true},
    {"PYTORCH_TRANSFORMERS_CACHE", "", true},
    {"PYTORCH_PRETRAINED_BERT_CACHE", "", true},
    {"HF_HUB_CACHE", "", false},
    {"HUGGINGFACE_HUB_CACHE", "", false},
    {"HF_HOME", "/hub", false},
    {"XDG_CACHE_HOME", "/huggingface/hub", false},
};

static rankrun_status find_cache(cache_rule rule, file_path *cache)
{
    const char *base = NULL, *rest = "";
    for (size_t i = 0; i < COUNT_OF(cache_places) && !base; i++) {
        const char *value = getenv(cache_places[i].variable);
        bool applies = rule == CACHE_OF_TRANSFORMERS_4 || !cache_places[i].is_for_transformers_4;
        if (applies && value && (value[0] || rule == CACHE_OF_HUB)) {
            base = value[0] ? value : ".";
            rest = cache_places[i].rest;
        }
    }
    rankrun_status status = path_format(cache, "%s%s", base ? base : "~/.cache/huggingface/hub", rest);
    if (status == RANKRUN_OK && rest[0]) /* huggingface_hub expands it twice: as HF_HOME, then as the cache */
        status = path_expand(cache);
    return status == RANKRUN_OK ? path_expand(cache) : status;
}

/* The parts of org/name[/path][@revision]. */
typedef struct {
    const char *id;
    int org_length;       /* of "org", or of the whole id if it has none, as "gpt2" */
    int id_length;        /* of "org/name" */
    int path_length;      /* of "/path", or 0 */
    const char *revision; /* a branch, a tag or a commit */
} hub_model;

static rankrun_status parse_id(const char *id, hub_model *model)
{
    size_t org = size_min(strspn(id, HUB_NAME_CHARACTERS), NAME_MAX);
    size_t name = id[org] == '/' ? size_min(strspn(id + org + 1, HUB_NAME_CHARACTERS), NAME_MAX) : 0;
    const char *path = id + (name ? org + 1 + name : org);
    const char *rest = path + (name && path[0] == '/' ? size_min(strcspn(path, "@"), PATH_MAX) : 0);
    *model = (hub_model){id, (int)org, (int)(path - id), (int)(rest - path), rest[0] == '@' ? rest + 1 : "main"};
    if (org == 0 || (rest[0] && rest[0] != '@') || !model->revision[0] || strstr(path, ".."))
        return error_set(RANKRUN_E_INVALID, "write a hub model as hf:org/name or hf:org/name@revision, and a file or "
                                            "folder in it as hf:org/name/path or hf:org/name/path@revision");
    return RANKRUN_OK;
}

/* The folder that holds all of a model's revisions. */
static rankrun_status find_repository(const hub_model *model, cache_rule rule, file_path *folder)
{
    file_path cache;
    rankrun_status status = find_cache(rule, &cache);
    if (status != RANKRUN_OK)
        return status;
    if (model->id_length == model->org_length)
        return path_format(folder, "%s/models--%.*s", cache.text, model->id_length, model->id);
    return path_format(folder, "%s/models--%.*s--%.*s", cache.text, model->org_length, model->id,
                       model->id_length - model->org_length - 1, model->id + model->org_length + 1);
}

/* A branch or tag is a file under refs/ that holds a commit hash. Any other revision is used as the hash itself. */
static rankrun_status find_in_snapshot(const hub_model *model, cache_rule rule, file_path *found)
{
    file_path folder, reference;
    rankrun_status status = find_repository(model, rule, &folder);
    if (status == RANKRUN_OK)
        status = path_format(&reference, "%s/refs/%s", folder.text, model->revision);
    if (status != RANKRUN_OK)
        return status;
    struct stat kind;
    char commit[NAME_MAX + 1] = "";
    bool is_named = stat(reference.text, &kind) == 0 && S_ISREG(kind.st_mode);
    if (is_named && io_read_text(reference.text, commit, sizeof commit) < 0)
        return error_system("cannot read %s", text_quote(reference.text).text);
    commit[strcspn(commit, " \r\n")] = '\0';
    return path_format(found, "%s/snapshots/%s%.*s", folder.text, commit[0] ? commit : model->revision,
                       model->path_length, model->id + model->id_length);
}

static rankrun_status explain_absence(const hub_model *model)
{
    file_path cache;
    rankrun_status status = find_cache(CACHE_OF_HUB, &cache);
    if (status != RANKRUN_OK)
        return status;
    bool is_pinned = strchr(model->id, '@') != NULL;
    return error_set(RANKRUN_E_INVALID, "it is not in the hub cache %s; %sfetch it with: hf download %.*s%s%s",
                     text_quote(cache.text).text, model->path_length ? "check the path inside the model, or " : "",
                     model->id_length, model->id, is_pinned ? " --revision " : "",
                     is_pinned ? text_quote(model->revision).text : "");
}

rankrun_status hub_locate(const char *id, file_path *found)
{
    hub_model model;
    rankrun_status status = parse_id(id, &model);
    for (cache_rule rule = CACHE_OF_HUB; rule <= CACHE_OF_TRANSFORMERS_4 && status == RANKRUN_OK; rule++) {
        struct stat unused;
        status = find_in_snapshot(&model, rule, found);
        if (status == RANKRUN_OK && lstat(found->text, &unused) == 0)
            return RANKRUN_OK;
    }
    return status == RANKRUN_OK ? explain_absence(&model) : status;
}

bool hub_has(const char *id)
{
    hub_model model;
    file_path folder;
    if (parse_id(id, &model) != RANKRUN_OK)
        return false;
    for (cache_rule rule = CACHE_OF_HUB; rule <= CACHE_OF_TRANSFORMERS_4; rule++) {
        if (find_repository(&model, rule, &folder) == RANKRUN_OK && path_is_folder(folder.text))
            return true;
    }
    return false;
}
