/* Turns a caller's specs into a table, and the pieces that fill it. */
#pragma once

#include "format/table.h"
#include "memory/backend.h"

/* The table has one group. `pieces`, unless NULL, has room for `count`, and points at the specs' data afterwards. */
rankrun_status specs_lay_out(const rankrun_spec *specs, size_t count, table *layout, piece *pieces,
                             size_t *piece_count);
