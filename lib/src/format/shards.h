/* Reads a shard index, and the header of each shard that it names. */
#pragma once

#include "format/catalog.h"

/* Fills the catalog and sorts it. Shard names are relative to the first `folder_length` bytes of the index's path. It
 * opens one shard at a time. A message does not name the index. */
rankrun_status shards_read(catalog *into, const checkpoint_file *index, int fd, size_t folder_length);
