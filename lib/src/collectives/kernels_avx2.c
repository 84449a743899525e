/* The kernels, compiled for AVX2 and F16C. */
#ifdef __x86_64__
#define KERNELS_CHOOSE kernels_choose_avx2
#include "collectives/kernels.c" // NOLINT(bugprone-suspicious-include): one source is compiled for each path
#endif
