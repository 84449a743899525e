/* The kernels, compiled for AVX-512. */
#ifdef __x86_64__
#define KERNELS_CHOOSE kernels_choose_avx512
#include "collectives/kernels.c" // NOLINT(bugprone-suspicious-include): one source is compiled for each path
#endif
