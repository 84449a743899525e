/* Resolves ties, which give one tensor several names. They come from the files' metadata and from the caller. */
#pragma once

#include "format/catalog.h"

/* The catalog is sorted, and stays so. Afterwards each entry has its owner, and its owner's dtype, shape and place.
 * If one of `ties` is at fault, `failed_tie` is set to its index. */
rankrun_status ties_resolve(catalog *self, const checkpoint_tie *ties, size_t tie_count, long *failed_tie);
