/* Finds a model's file in a folder, and its folder in the Hugging Face hub's local cache. */
#include "format/locate.h"

#include <dirent.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/io.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "format/files.h"

#define HUB_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

PRINTF_LIKE(2, 3) static rankrun_status path_format(file_path *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_set(RANKRUN_E_INVALID, "the path is longer than the limit of %d bytes", PATH_MAX - 1);
    return RANKRUN_OK;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* What a folder may hold, best first. The first two are what transformers looks for, in its order. */
static const struct {
    const char *ending;
    bool is_whole_name;
    const char *fix; /* for weights that cannot be used */
} candidates[] = {
    {"model.safetensors", true, NULL},
    {"model.safetensors.index.json", true, NULL},
    {".safetensors.index.json", false, NULL},
    {".safetensors", false, NULL},
    {".bin", false, FIX_PYTORCH},
    {".pt", false, FIX_PYTORCH},
    {".pth", false, FIX_PYTORCH},
    {".gguf", false, FIX_GGUF},
};

/* The files of the best kind that a folder has. */
typedef struct {
    size_t kind; /* an index into `candidates` */
    size_t count;
    char name[NAME_MAX + 1]; /* the first in order */
} folder_survey;

static void survey_offer(folder_survey *self, const char *name)
{
    size_t length = strlen(name);
    for (size_t kind = 0; kind < COUNT_OF(candidates) && kind <= self->kind; kind++) {
        size_t ending_length = strlen(candidates[kind].ending);
        size_t skipped = candidates[kind].is_whole_name || length < ending_length ? 0 : length - ending_length;
        if (strcmp(name + skipped, candidates[kind].ending) != 0)
            continue;
        self->count = kind == self->kind ? self->count + 1 : 1;
        self->kind = kind;
        if (self->count == 1 || strcmp(name, self->name) < 0)
            snprintf(self->name, sizeof self->name, "%s", name);
        return;
    }
}

static rankrun_status survey_folder(const char *folder, folder_survey *survey)
{
    *survey = (folder_survey){.kind = COUNT_OF(candidates)};
    DIR *listing = opendir(folder);
    if (!listing)
        return error_system("cannot list the folder");
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            break;
        if (entry->d_name[0] != '.') /* macOS leaves a "._NAME" beside each file that it copies */
            survey_offer(survey, entry->d_name);
    }
    rankrun_status status = errno ? error_system("cannot list the folder") : RANKRUN_OK;
    closedir(listing);
    return status;
}

/* As in "model-00001-of-00004.safetensors", which by itself would load as part of a model. */
static bool is_one_of_several_shards(const char *name)
{
    const char *total = strstr(name, "-of-0");
    return total && strtoul(total + strlen("-of-"), NULL, 10) > 1;
}

static rankrun_status locate_in_folder(const char *folder, file_path *found)
{
    folder_survey survey;
    rankrun_status status = survey_folder(folder, &survey);
    if (status != RANKRUN_OK)
        return status;
    phrase name = text_quote(survey.name);
    if (survey.count == 0)
        return error_set(RANKRUN_E_INVALID, "the folder has no .safetensors file; download the weights into it");
    if (candidates[survey.kind].fix)
        return error_set(RANKRUN_E_INVALID, "the folder has %s but no .safetensors file; %s", name.text,
                         candidates[survey.kind].fix);
    if (is_one_of_several_shards(survey.name))
        return error_set(RANKRUN_E_INVALID, "the folder has shard %s but no index; download its .index.json file too",
                         name.text);
    if (survey.count > 1)
        return error_set(RANKRUN_E_INVALID, "the folder has %zu models, such as %s; name the file of one", survey.count,
                         name.text);
    return path_format(found, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", survey.name);
}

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

static rankrun_status locate_hub_cache(file_path *cache)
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

static rankrun_status locate_in_hub(const char *id, file_path *found)
{
    file_path cache, snapshot;
    hub_model model;
    rankrun_status status = locate_hub_cache(&cache);
    if (status == RANKRUN_OK)
        status = hub_parse(id, cache.text, &model);
    if (status == RANKRUN_OK)
        status = hub_snapshot(&model, &snapshot);
    if (status != RANKRUN_OK)
        return status;
    if (!is_folder(snapshot.text)) {
        bool pinned = id[model.id_length] == '@';
        return error_set(RANKRUN_E_INVALID, "it is not in the hub cache %s; fetch it with: hf download %.*s%s%s",
                         text_quote(cache.text).text, model.id_length, id, pinned ? " --revision " : "",
                         pinned ? text_quote(model.revision).text : "");
    }
    status = locate_in_folder(snapshot.text, found);
    return status == RANKRUN_OK ? status : error_wrap(status, "cached in %s", text_quote(snapshot.text).text);
}

/* "org/name" is how every other tool spells a hub model. */
static bool lacks_hub_prefix(const char *request)
{
    file_path cache;
    hub_model model;
    return access(request, F_OK) < 0 && locate_hub_cache(&cache) == RANKRUN_OK &&
           hub_parse(request, cache.text, &model) == RANKRUN_OK && is_folder(model.folder.text);
}

rankrun_status locate_model(const char *request, file_path *found)
{
    if (strncmp(request, HUB_PREFIX, strlen(HUB_PREFIX)) == 0)
        return locate_in_hub(request + strlen(HUB_PREFIX), found);
    if (is_folder(request))
        return locate_in_folder(request, found);
    if (lacks_hub_prefix(request))
        return error_set(RANKRUN_E_INVALID, "no such file or folder; for the model in the hub cache, put \"" HUB_PREFIX
                                            "\" before its name");
    return path_format(found, "%s", request);
}
