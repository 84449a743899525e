/* The collectives of a job that has one node. */
#pragma once

#include "collectives/meeting.h"

/* `own` may be invalid. `data` is untouched unless the ranks agree on a valid call. */
rankrun_status node_run(meeting *ranks, vector_path path, const call *own, char *data);
