/* Finds a model in the Hugging Face hub's local cache. An id is org/name[/path][@revision]. */
#pragma once

#include <string.h>

#include "format/path.h"

#define HUB_PREFIX "hf:"

/* The id in a path that starts with HUB_PREFIX; NULL for any other. */
static inline const char *hub_id_of(const char *path)
{
    return strncmp(path, HUB_PREFIX, strlen(HUB_PREFIX)) == 0 ? path + strlen(HUB_PREFIX) : NULL;
}

/* Gives the revision's folder, or the file or folder in it. */
rankrun_status hub_locate(const char *id, file_path *found);

/* Whether the cache has any revision of that model. */
bool hub_has(const char *id);
