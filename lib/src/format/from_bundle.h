/* Describes a bundle in memory as a checkpoint, so that it is laid out and loaded like a model on disk. */
#pragma once

#include "format/checkpoint.h"

/* `table_fd` is an exported table of one group, and `data_fd` the host segment that starts with that group. It takes
 * both descriptors, whatever the result. A failure leaves nothing to close. */
rankrun_status checkpoint_from_bundle(int table_fd, int data_fd, checkpoint *result);
