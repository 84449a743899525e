/* The IPC handles that this process has open. Old drivers refuse a second open, so each is opened once for each GPU
 * that uses it, and closed when its last user has gone. Both calls need that GPU current. */
#pragma once

#include "cuda/toolkit/device.h"

typedef struct open_handle open_handle;

/* Gives the base of the segment's allocation. The entry holds a lease of its own, until the handle is closed. */
rankrun_status handles_open(const segment *from, int ordinal, open_handle **entry, char **base);

/* No work that this user started on the memory may be left on the GPU. */
void handles_close(open_handle *entry);
