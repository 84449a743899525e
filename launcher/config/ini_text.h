/* Reads a config file into memory as UTF-8 with Unix line ends. */
#pragma once

#include "launcher_api/base.h"

/* The file may be a pipe, and may be in UTF-16 with a byte-order mark. One with a NUL in it is refused. */
rankrun_status ini_text_load(arena *memory, const char *path, char **text);
