/* The collectives of a job that spans several nodes. */
#pragma once

#include "collectives/meeting.h"

/* As node_run(). */
rankrun_status span_run(meeting *ranks, vector_path path, const call *own, char *data);
