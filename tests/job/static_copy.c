/* A module that takes in the static library, and exports its calls. */
#include <rankrun.h>

__attribute__((used)) static __typeof__(rankrun_init) *const wanted = rankrun_init;
