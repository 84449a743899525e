/* What the launcher may use of the library to talk to the job's processes: messages, manifests and the control block.
 */
#pragma once

#include "collectives/collectives.h"
#include "ipc/control_block.h"
#include "ipc/in_flight.h"
#include "ipc/link.h"
#include "ipc/manifest.h"
#include "ipc/message.h"
#include "ipc/protocol.h"
#include "ipc/socket.h"
#include "ipc/stack_answer.h"
#include "launcher_api/base.h"
