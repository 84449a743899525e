/* Asks the driver's management library how much of a GPU's memory is free. Unlike CUDA, it needs no context. */
#pragma once

#include "memory/backend.h"

/* False if there is no such library, or it does not know the GPU, as with a MIG instance. It stays loaded, so this is
 * for a short-lived process. */
bool nvml_read_free_bytes(const device_id *device, uint64_t *free_bytes);
