/* The pieces of text that the help and the reference share. */
#pragma once

#include "config/settings.h"

/* "-n, --ranks N" */
phrase help_synopsis(const setting *flag);

/* Its help, and its default if it has one. */
phrase help_description(const setting *self);
