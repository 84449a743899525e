/* This process's GPUs: their names, what they offer, and making one current for a while. */
#pragma once

#include "cuda/cuda.h"
#include "cuda/toolkit/runtime.h"

/* These two start the runtime. The others need it started. */
rankrun_status device_identify(int ordinal, device_id *device);
rankrun_status device_locate(const device_id *device, int *ordinal);

/* The ordinal of a GPU, or -1 if this process does not see it. */
int device_find(const device_id *device);

/* 0 if the driver does not know it. */
int device_attribute(int ordinal, CUdevice_attribute attribute);

bool device_has_vmm(int ordinal);

/* Whether GPU `ordinal` can use memory that lies on GPU `holder`. */
bool device_reaches(int ordinal, int holder);

/* Makes a GPU current in this thread. After success, device_leave() puts back what was there before. */
rankrun_status device_enter(int ordinal);
void device_leave(void);

/* Waits for the work on the current GPU, in every stream. */
void device_wait(void);
