/* Defines the module rankrun._native, and keeps the library from forking without the interpreter's fork hooks. */
#include "native.h"

#include "base/error.h"
#include "job/api.h"
#include "job/template.h"

static bool is_mistaken_for_native;

/* A launcher that was given `python train.py` mistakes it for a native program, which the library would fork as it
 * loads: in the middle of an import, and unknown to the interpreter. This runs first, and prevents that. */
__attribute__((constructor(101))) static void prevent_fork_at_load(void)
{
    is_mistaken_for_native = template_is_pending(ROLE_FORK_AT_LOAD);
    if (is_mistaken_for_native)
        unsetenv(LINK_VARIABLE);
}

/* Moves the pending exception to the library's last error. */
static const char *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    error_format("Python could not fork the ranks: %s", message ? message : "it raised an exception");
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return rankrun_last_error();
}

/* For a C library that calls rankrun_init() before the script does: the interpreter must know of that fork too. */
static const char *fork_through_python(void)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *forking = PyImport_ImportModule("rankrun._forking");
    PyObject *result = forking ? PyObject_CallMethod(forking, "fork_ranks", NULL) : NULL;
    const char *failure = result ? NULL : take_exception();
    Py_XDECREF(result);
    Py_XDECREF(forking);
    PyGILState_Release(gil);
    return failure;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "rankrun._native", .m_size = -1};
    if (is_mistaken_for_native)
        return raise_status(error_set(RANKRUN_E_INVALID,
                                      "the fork server must start Python itself; give rankrun the script (or -m and "
                                      "the module) with no \"python\" or wrapper before it, or use fork or spawn"));
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (PyModule_AddFunctions(module, bundle_functions) < 0 || PyModule_AddFunctions(module, dlpack_functions) < 0 ||
        PyModule_AddFunctions(module, job_functions) < 0 || PyModule_AddFunctions(module, system_functions) < 0 ||
        PyModule_AddFunctions(module, store_functions) < 0 || PyModule_AddFunctions(module, loan_functions) < 0 ||
        PyModule_AddFunctions(module, keep_functions) < 0 ||
        PyModule_AddStringConstant(module, "version", rankrun_version()) < 0) {
        Py_DECREF(module);
        return NULL;
    }
    api_set_fork(fork_through_python);
    return module;
}
