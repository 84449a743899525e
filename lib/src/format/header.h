/* Reads and checks the header of one safetensors file. */
#pragma once

#include "format/catalog.h"

/* Adds the file, its tensors and its metadata to the catalog. A message does not name the file. */
rankrun_status header_read(catalog *into, const checkpoint_file *file, int fd);
