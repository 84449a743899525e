/* Makes the manifest that gives a bundle to another rank. */
#pragma once

#include "job/bundle.h"

/* `rules` is a rule list (base/rules.h) that says how the receiver is to hold each tensor. The manifest depends on
 * nothing of the sender's. It must be closed whatever the result. */
rankrun_status bundle_pack(const rankrun_bundle *bundle, const char *rules, manifest *result);
