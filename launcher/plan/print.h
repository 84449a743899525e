/* What the plan's two printers share. */
#pragma once

#include "base/text.h"

/* "cpu" or "cuda:1", as a config spells them. */
phrase device_text(int ordinal);
