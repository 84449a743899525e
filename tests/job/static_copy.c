/* A module that takes in the static library, and exports its calls. */
#include <rankrun.h>

__attribute__((used)) static __typeof__(rankrun_init) *const wanted = rankrun_init;

/* GNU ld gives zeros that are aligned like this a segment of their own, whose offset in the file is 0, as the ELF
 * header's is. */
_Alignas(1 << 21) char aligned_zeros[1];
