/* What the files of the extension share. rankrun/_native.pyi describes the functions that Python sees. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdatomic.h>

#include "base/tensor.h"

/* Lets other Python threads run until call_end(), and lets a signal handler's exception end a wait. */
typedef struct {
    PyThreadState *thread;
} blocking_call;

void call_begin(blocking_call *call);

/* Returns false, with an exception set, unless `status` is RANKRUN_OK. */
bool call_end(blocking_call *call, rankrun_status status);

/* Sets the exception that fits `status`, with the library's message. Returns NULL. */
PyObject *raise_status(rankrun_status status);

/* Converters for "O&". None is RANKRUN_CONFIGURED as a policy. */
int convert_address(PyObject *number, void *address);
int convert_dtype(PyObject *name, void *dtype);
int convert_policy(PyObject *name, void *policy);

/* A bundle's keeper. Frameworks drop their views on any thread, even once Python has shut down, so the count of
 * users cannot be a Python object's. */
typedef struct {
    rankrun_bundle *bundle;
    atomic_size_t users;
} keeper;

/* Takes over the reference to `bundle`, even when it fails. */
PyObject *keeper_wrap(rankrun_bundle *bundle);
int convert_keeper(PyObject *capsule, void *result);
void keeper_release(keeper *self);

extern PyMethodDef bundle_functions[];
extern PyMethodDef dlpack_functions[];
extern PyMethodDef job_functions[];
extern PyMethodDef system_functions[];
