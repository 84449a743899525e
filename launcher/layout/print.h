/* Prints a plan with the layout of its model, as --dry-run and --dry-run --json do. */
#pragma once

#include <stdio.h>

#include "layout/layout.h"

/* Check `out` for write errors. */
void layout_print(const layout *self, FILE *out);
rankrun_status layout_print_json(const layout *self, FILE *out);
