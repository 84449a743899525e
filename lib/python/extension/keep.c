/* Keeping state, and restoring it. */
#include "native.h"

#include "base/error.h"
#include "job/api.h"

enum {
    WRITABLE_BUFFER = 0x200 /* PyBUF_WRITE, which the limited API names only from Python 3.11 */
};

/* One part of the state: None, or a list of specs and a function that fetches those that have no address. */
typedef struct {
    spec_list specs;
    PyObject *fetch;
    blocking_call *call;
    state_source source;
} part;

static rankrun_status fetch_tensor(void *context, size_t index, void *to, size_t size_bytes)
{
    part *self = context;
    PyEval_RestoreThread(self->call->thread);
    PyObject *memory = PyMemoryView_FromMemory(to, (Py_ssize_t)size_bytes, WRITABLE_BUFFER);
    PyObject *result = memory ? PyObject_CallFunction(self->fetch, "nO", (Py_ssize_t)index, memory) : NULL;
    Py_XDECREF(memory);
    Py_XDECREF(result);
    call_begin(self->call);
    return result ? RANKRUN_OK : error_set(RANKRUN_E_INTERRUPTED, "a tensor could not be copied");
}

static bool part_parse(PyObject *given, part *self)
{
    PyObject *entries;
    if (given == Py_None)
        return true;
    if (!PyArg_ParseTuple(given, "O!O", &PyList_Type, &entries, &self->fetch) ||
        !spec_list_parse(entries, &self->specs))
        return false;
    self->source = (state_source){self->specs.items, self->specs.count, fetch_tensor, self};
    return true;
}

static PyObject *native_keep(PyObject *Py_UNUSED(module), PyObject *args)
{
    long long step;
    PyObject *given_common, *given_own;
    blocking_call call;
    part common = {.call = &call}, own = {.call = &call};
    bool ok = PyArg_ParseTuple(args, "LOO", &step, &given_common, &given_own) && part_parse(given_common, &common) &&
              part_parse(given_own, &own);
    if (ok) {
        call_begin(&call);
        ok = call_end(&call, rankrun_keep_specs(joined_job, step, common.fetch ? &common.source : NULL,
                                                own.fetch ? &own.source : NULL));
    }
    spec_list_free(&common.specs);
    spec_list_free(&own.specs);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *wrap_or_none(rankrun_bundle *bundle)
{
    return bundle ? bundle_handle_wrap(bundle) : Py_NewRef(Py_None);
}

static PyObject *native_restore(PyObject *Py_UNUSED(module), PyObject *args)
{
    int wants_own;
    if (!PyArg_ParseTuple(args, "p", &wants_own))
        return NULL;
    int64_t step;
    rankrun_bundle *common = NULL, *own = NULL;
    blocking_call call;
    call_begin(&call);
    if (!call_end(&call, rankrun_restore(joined_job, &step, &common, wants_own ? &own : NULL)))
        return NULL;
    return Py_BuildValue("LNN", (long long)step, wrap_or_none(common), wrap_or_none(own));
}

PyMethodDef keep_functions[] = {
    {"keep", native_keep, METH_VARARGS, NULL},
    {"restore", native_restore, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
