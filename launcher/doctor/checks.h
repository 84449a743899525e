/* The doctor's two groups of checks. Each prints lines of "label: value", and returns false if it found a fault. */
#pragma once

#include <stdbool.h>

#include "placement/machine.h"

bool doctor_check_host(void);
bool doctor_check_gpus(const machine *host);
