/* Finds a model's folder in the Hugging Face hub's local cache. */
#include "format/hub.h"

#include <pwd.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"

#define HUB_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

/* A leading "~" is expanded, as huggingface_hub does for its variables. */
static rankrun_status path_under(const char *base, const char *rest, file_path *path)
{
    if (base[0] != '~' || (base[1] != '/' && base[1] != '\0'))
        return path_format(path, "%s%s", base, rest);
    const char *home = getenv("HOME");
    struct passwd account, *known = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &account, strings, sizeof strings, &known) == 0 && known)
        home = known->pw_dir;
    if (!home)
        return error_set(RANKRUN_E_INVALID, "there is no home folder to find the hub cache in; set HF_HUB_CACHE");
    return path_format(path, "%s%s%s", home, base + 1, rest);
}

static rankrun_status hub_find_cache(file_path *cache)
{
    static const struct {
        const char *variable;
        const char *rest;
    } places[] = {
        {"HF_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *base = getenv(places[i].variable);
        if (base && base[0])
            return path_under(base, places[i].rest, cache);
    }
    return path_under("~", "/.cache/huggingface/hub", cache);
}

typedef struct {
    int id_length;        /* of "org/name", or of the bare "name" that the oldest models have */
    const char *revision; /* a branch, a tag or a commit */
    file_path folder;     /* in the cache, for all revisions */
} hub_model;

static rankrun_status hub_parse(const char *id, const char *cache, hub_model *model)
{
    int first = (int)size_min(strspn(id, HUB_NAME_CHARACTERS), NAME_MAX);
    int second = id[first] == '/' ? (int)size_min(strspn(id + first + 1, HUB_NAME_CHARACTERS), NAME_MAX) : 0;
    model->id_length = second ? first + 1 + second : first;
    const char *rest = id + model->id_length;
    model->revision = rest[0] == '@' ? rest + 1 : "main";
    if (first == 0 || (rest[0] && rest[0] != '@') || !model->revision[0] || strstr(model->revision, ".."))
        return error_set(RANKRUN_E_INVALID, "write a hub model as hf:org/name or hf:org/name@revision");
    if (!second)
        return path_format(&model->folder, "%s/models--%.*s", cache, first, id);
    return path_format(&model->folder, "%s/models--%.*s--%.*s", cache, first, id, second, id + first + 1);
}

/* A branch or tag is a file that holds a commit. Any other revision is taken for a commit itself. */
static rankrun_status hub_snapshot(const hub_model *model, file_path *snapshot)
{
    file_path reference;
    rankrun_status status = path_format(&reference, "%s/refs/%s", model->folder.text, model->revision);
    if (status != RANKRUN_OK)
        return status;
    struct stat kind;
    if (stat(reference.text, &kind) < 0 || !S_ISREG(kind.st_mode))
        return path_format(snapshot, "%s/snapshots/%s", model->folder.text, model->revision);
    char commit[NAME_MAX + 1];
    if (io_read_text(reference.text, commit, sizeof commit) < 0)
        return error_system("cannot read %s", text_quote(reference.text).text);
    commit[strcspn(commit, " \r\n")] = '\0';
    return path_format(snapshot, "%s/snapshots/%s", model->folder.text, commit[0] ? commit : model->revision);
}

rankrun_status hub_locate(const char *id, file_path *snapshot)
{
    file_path cache;
    hub_model model;
    rankrun_status status = hub_find_cache(&cache);
    if (status == RANKRUN_OK)
        status = hub_parse(id, cache.text, &model);
    if (status == RANKRUN_OK)
        status = hub_snapshot(&model, snapshot);
    if (status != RANKRUN_OK || path_is_folder(snapshot->text))
        return status;
    bool pinned = id[model.id_length] == '@';
    return error_set(RANKRUN_E_INVALID, "it is not in the hub cache %s; fetch it with: hf download %.*s%s%s",
                     text_quote(cache.text).text, model.id_length, id, pinned ? " --revision " : "",
                     pinned ? text_quote(model.revision).text : "");
}

bool hub_has(const char *id)
{
    file_path cache;
    hub_model model;
    return hub_find_cache(&cache) == RANKRUN_OK && hub_parse(id, cache.text, &model) == RANKRUN_OK &&
           path_is_folder(model.folder.text);
}
