/* What the launcher may use of the library's plumbing: errors, scoped clean-up, memory, text, time and exit statuses.
 */
#pragma once

#include "base/arena.h"
#include "base/argument.h"
#include "base/array.h"
#include "base/error.h"
#include "base/exit.h"
#include "base/io.h"
#include "base/parallel.h"
#include "base/partition.h"
#include "base/scoped.h"
#include "base/size.h"
#include "base/text.h"
#include "base/wait.h"
#include "base/workarounds.h"
#include "base/zombie.h"
