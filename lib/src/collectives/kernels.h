/* The loops of a reduction. kernels.c is compiled once for each vector path, under these names. */
#pragma once

#include "collectives/reduce.h"

/* Sets `divide` whatever the op is, and leaves `divisor` at 0; reduction_choose() finishes both. */
typedef reduction (*kernel_chooser)(rankrun_dtype dtype, rankrun_op op);

reduction kernels_choose_portable(rankrun_dtype dtype, rankrun_op op);
reduction kernels_choose_avx2(rankrun_dtype dtype, rankrun_op op);
reduction kernels_choose_avx512(rankrun_dtype dtype, rankrun_op op);
