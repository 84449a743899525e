/* Looks up CPUs, cores and nodes in a machine that was probed with MACHINE_TOPOLOGY. It makes no system calls. */
#pragma once

#include "placement/machine.h"

/* NULL if no such node is online. */
const node_info *topology_find_node(const machine *host, int id);

/* The allowed CPUs of a node. */
id_mask topology_node_cpus(const machine *host, int node);

/* The cores that these CPUs belong to, and the allowed CPUs of these cores. */
id_mask topology_cores_of(const machine *host, const id_mask *cpus);
id_mask topology_cpus_of(const machine *host, const id_mask *cores);

/* The node that has all of these CPUs, or -1. */
int topology_common_node(const machine *host, const id_mask *cpus);
