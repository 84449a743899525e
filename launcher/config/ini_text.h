/* Reads a config file into memory, however an editor saved it. */
#pragma once

#include "base/arena.h"

/* Gives UTF-8 with no NUL in it and "\n" for every line end. It may be a pipe. */
rankrun_status ini_text_load(arena *memory, const char *path, char **text);
