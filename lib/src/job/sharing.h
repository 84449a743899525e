/* Tells which segment an address lies in: so that ranks can find out that they hold the same memory, and so that the
 * memory can be lent to another process. */
#pragma once

#include "collectives/shared_address.h"
#include "rankrun.h"

/* The bundles that have kept a segment. Adding or removing any other does nothing. */
rankrun_status sharing_add(rankrun_bundle *bundle);
void sharing_remove(rankrun_bundle *bundle);

/* All zeros unless the address is in a shared tensor in host memory. */
shared_address sharing_locate(const void *address);
