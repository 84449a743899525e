/* Picks what tells this job from others: the port on which rank 0 will host torch's TCPStore, and the run's id. */
#pragma once

#include "rankrun.h"

/* Finds a free port, and claims it against every other rankrun for as long as `claim_fd` is open. */
rankrun_status port_claim(int *port, int *claim_fd);

/* Sixteen random hex digits. */
void run_id_make(char *text, size_t capacity_bytes);
