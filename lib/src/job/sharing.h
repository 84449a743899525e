/* Tells which shared segment an address lies in, so that ranks can find out that they hold the same memory. */
#pragma once

#include "collectives/shared_address.h"
#include "rankrun.h"

/* The bundles that have shared tensors in host memory. Removing any other does nothing. */
rankrun_status sharing_add(rankrun_bundle *bundle);
void sharing_remove(rankrun_bundle *bundle);

/* All zeros unless the address is in one of those tensors. */
shared_address sharing_locate(const void *address);
