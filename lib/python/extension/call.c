/* What the extension's functions have in common: converting arguments, releasing the GIL, and raising errors. */
#include "native.h"

#include "base/error.h"
#include "base/text.h"
#include "job/api.h"

static bool handler_raised(void *context)
{
    blocking_call *call = context;
    PyEval_RestoreThread(call->thread);
    bool raised = PyErr_CheckSignals() < 0;
    /* A handler may have made a call of its own, which replaced this one's interrupt hook. */
    call_begin(call);
    return raised;
}

void call_begin(blocking_call *call)
{
    api_set_interrupt(handler_raised, call);
    call->thread = PyEval_SaveThread();
}

bool call_end(blocking_call *call, rankrun_status status)
{
    api_set_interrupt(NULL, NULL);
    PyEval_RestoreThread(call->thread);
    if (PyErr_Occurred())
        return false;
    if (status != RANKRUN_OK)
        raise_status(status);
    return status == RANKRUN_OK;
}

PyObject *raise_status(rankrun_status status)
{
    PyObject *message = PyUnicode_DecodeFSDefault(rankrun_last_error());
    PyObject *errors = message ? PyImport_ImportModule("rankrun._errors") : NULL;
    PyObject *type = errors ? PyObject_CallMethod(errors, "class_of", "i", (int)status) : NULL;
    if (type)
        PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

int convert_address(PyObject *number, void *address)
{
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

int convert_dtype(PyObject *name, void *dtype)
{
    const char *text;
    if (!PyArg_Parse(name, "s", &text))
        return false;
    if (dtype_parse(text, dtype))
        return true;
    raise_status(error_set(RANKRUN_E_INVALID, "unknown dtype %s", text_quote(text).text));
    return false;
}

int convert_policy(PyObject *name, void *policy)
{
    const char *text;
    if (!PyArg_Parse(name, "z", &text))
        return false;
    *(rankrun_policy *)policy = RANKRUN_CONFIGURED;
    if (!text || policy_parse(text, policy))
        return true;
    raise_status(
        error_set(RANKRUN_E_INVALID, "unknown policy %s; use cow, clone, readonly or shared", text_quote(text).text));
    return false;
}
