/* A process may hold several copies of the library: the Python extension has its own, and so has whatever links the
 * static one. They must act as one, so each finds the copy that was loaded first, and passes its calls there. */
#pragma once

#include "job/api.h"

/* The table of the first copy, which may be this one. Another copy stays loaded from then on. */
const api_table *copies_find_first(void);
