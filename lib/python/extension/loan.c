/* Lending a bundle's memory to any other process, and borrowing it there. */
#include "native.h"

#include "base/scoped.h"
#include "job/api.h"

static PyObject *native_lend(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *address;
    if (!convert_address(number, &address))
        return NULL;
    loan found;
    void *start = rankrun_lend(address, &found);
    if (!start)
        return Py_NewRef(Py_None);
    return Py_BuildValue("iK(y#KKs)", found.lent.fd, (unsigned long long)(uintptr_t)start, &found.lent.info,
                         (Py_ssize_t)sizeof found.lent.info, (unsigned long long)found.offset_bytes,
                         (unsigned long long)found.size_bytes, rankrun_policy_name(found.policy));
}

static PyObject *native_borrow(PyObject *Py_UNUSED(module), PyObject *args)
{
    loan from;
    const char *info;
    Py_ssize_t info_bytes;
    unsigned long long offset_bytes, size_bytes;
    PyObject *entries = NULL;
    scoped(spec_list_free) spec_list specs = {0};
    if (!PyArg_ParseTuple(args, "i(y#KKO&)|O!", &from.lent.fd, &info, &info_bytes, &offset_bytes, &size_bytes,
                          convert_policy, &from.policy, &PyList_Type, &entries) ||
        (entries && !spec_list_parse(entries, &specs)))
        return NULL;
    if ((size_t)info_bytes != sizeof from.lent.info)
        return PyErr_Format(PyExc_ValueError, "that is not the description of a segment");
    memcpy(&from.lent.info, info, sizeof from.lent.info);
    from.offset_bytes = offset_bytes;
    from.size_bytes = size_bytes;
    rankrun_bundle *bundle = NULL;
    blocking_call call;
    call_begin(&call);
    rankrun_status status =
        entries ? rankrun_borrow_specs(&from, specs.items, specs.count, &bundle) : rankrun_borrow(&from, &bundle);
    return call_end(&call, status) ? bundle_handle_wrap(bundle) : NULL;
}

PyMethodDef loan_functions[] = {
    {"lend", native_lend, METH_O, NULL},
    {"borrow", native_borrow, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
