/* What the files of the extension share. rankrun/_native.pyi describes the functions that Python sees. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdatomic.h>

#include "base/tensor.h"

/* From call_begin() to call_end() the GIL is released, and a Python signal handler that raises interrupts a wait. */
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

/* A counted reference to a bundle. Frameworks drop their views on any thread, even after Python has shut down, so a
 * Python object's own count cannot be used. */
typedef struct {
    rankrun_bundle *bundle;
    atomic_size_t references;      /* keep the bundle */
    atomic_size_t weak_references; /* keep only this structure; all of `references` together hold one */
} bundle_handle;

/* Returns a capsule around a new handle. It takes over the reference to `bundle`, even when it fails. */
PyObject *bundle_handle_wrap(rankrun_bundle *bundle);
int convert_bundle_handle(PyObject *capsule, void *result);
void bundle_handle_release(bundle_handle *self);

/* Start from {0}, and free it whatever the result. Its strings point into `entries`, which is a list. */
typedef struct {
    rankrun_spec *items;
    size_t count;
} spec_list;

bool spec_list_parse(PyObject *entries, spec_list *result);
void spec_list_free(spec_list *self);

/* NULL until init(). It is never finalised: a daemon thread may be inside a call until the process exits. */
extern rankrun_job *joined_job;

extern PyMethodDef bundle_functions[];
extern PyMethodDef dlpack_functions[];
extern PyMethodDef job_functions[];
extern PyMethodDef keep_functions[];
extern PyMethodDef loan_functions[];
extern PyMethodDef store_functions[];
extern PyMethodDef system_functions[];
