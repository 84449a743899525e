/* Finds the file that a model's path stands for. */
#include "format/locate.h"

#include <dirent.h>
#include <stdio.h>

#include "base/scoped.h"
#include "base/text.h"
#include "format/files.h"
#include "format/hub.h"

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

static rankrun_status locate_in_hub(const char *id, file_path *found)
{
    file_path snapshot;
    rankrun_status status = hub_locate(id, &snapshot);
    if (status != RANKRUN_OK)
        return status;
    status = locate_in_folder(snapshot.text, found);
    return status == RANKRUN_OK ? status : error_wrap(status, "cached in %s", text_quote(snapshot.text).text);
}

rankrun_status locate_model(const char *request, file_path *found)
{
    const char *id = hub_id_of(request);
    if (id)
        return locate_in_hub(id, found);
    if (path_is_folder(request))
        return locate_in_folder(request, found);
    if (access(request, F_OK) < 0 && hub_has(request)) /* "org/name" is how every other tool spells a hub model */
        return error_set(RANKRUN_E_INVALID, "no such file or folder; for the model in the hub cache, put \"" HUB_PREFIX
                                            "\" before its name");
    return path_format(found, "%s", request);
}
