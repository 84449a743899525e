/* The model's headers, from when they are first read until no load can follow. */
#pragma once

#include "layout/layout.h"

/* Opens the model that the settings name. Otherwise it adds a fault, and leaves `*model` all zeros. */
bool model_open(const config *settings, checkpoint *model, faults *found);

/* If the model's path now names other contents, replaces the headers and the layout, and sets `*has_changed`. A model
 * that is no longer there is no change. After a fault the old ones stand. */
rankrun_status model_refresh(checkpoint *model, layout *laid, const machine *host, bool *has_changed, faults *found);

/* Gives the memory of the headers and of the layout's table back to the system. */
void model_forget(checkpoint *model, layout *laid);
