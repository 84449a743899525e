/* Expands a path from the environment as Python programs do. */
#pragma once

#include "format/path.h"

/* os.path.expandvars(os.path.expanduser(path)): replaces a leading ~ or ~user, and then each $NAME or ${NAME}. What is
 * unknown stays as it is. */
rankrun_status path_expand(file_path *path);
