/* What the launcher may use of the library to read a model, apply policy rules to it, and load it on any device. */
#pragma once

#include "base/rules.h"
#include "base/tensor.h"
#include "cuda/cuda.h"
#include "format/checkpoint.h"
#include "format/export.h"
#include "format/from_bundle.h"
#include "format/hub.h"
#include "format/json_cursor.h"
#include "format/path.h"
#include "format/table.h"
#include "job/load.h"
#include "job/uploads.h"
#include "launcher_api/base.h"
#include "memory/backend.h"
#include "memory/host.h"
#include "memory/numa_policy.h"
