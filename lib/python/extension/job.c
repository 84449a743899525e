/* Forking into ranks, and the calls on this process's one job. */
#include "native.h"

#include "job/template.h"

rankrun_job *joined_job;

static PyObject *native_has_launcher(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    launcher_link link;
    return PyBool_FromLong(link_read(&link) != RANKRUN_OK || link.role != ROLE_NONE);
}

static PyObject *native_fork_is_pending(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyBool_FromLong(template_is_pending(ROLE_FORK_AT_INIT));
}

/* Returns only in the ranks. The parent never releases the GIL, so every rank is forked from the same state. */
static PyObject *native_fork_ranks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyOS_BeforeFork();
    rankrun_status status = template_serve();
    if (status != RANKRUN_OK) {
        PyOS_AfterFork_Parent();
        return raise_status(status);
    }
    PyOS_AfterFork_Child();
    return Py_NewRef(Py_None);
}

static PyObject *native_init(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    rankrun_status status = rankrun_init(&joined_job);
    if (status != RANKRUN_OK)
        return raise_status(status);
    return Py_BuildValue("iiiii", rankrun_rank(joined_job), rankrun_world_size(joined_job),
                         rankrun_local_rank(joined_job), rankrun_local_size(joined_job),
                         rankrun_restart_count(joined_job));
}

static PyObject *native_model(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    rankrun_bundle *model = NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_model(joined_job, &model)) ? bundle_handle_wrap(model) : NULL;
}

static PyObject *native_send(PyObject *Py_UNUSED(module), PyObject *args)
{
    bundle_handle *handle;
    int to;
    rankrun_policy policy;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O&iO&i", convert_bundle_handle, &handle, &to, convert_policy, &policy, &timeout_ms))
        return NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_send(joined_job, handle->bundle, to, policy, timeout_ms)) ? Py_NewRef(Py_None)
                                                                                             : NULL;
}

static PyObject *native_recv(PyObject *Py_UNUSED(module), PyObject *args)
{
    int from;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "ii", &from, &timeout_ms))
        return NULL;
    rankrun_bundle *bundle = NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_recv(joined_job, from, timeout_ms, &bundle)) ? bundle_handle_wrap(bundle) : NULL;
}

static PyObject *native_heartbeat(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    rankrun_status status = rankrun_heartbeat(joined_job);
    return status == RANKRUN_OK ? Py_NewRef(Py_None) : raise_status(status);
}

static PyObject *native_barrier(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_barrier(joined_job)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *native_broadcast(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *data;
    Py_ssize_t nbytes;
    int root;
    if (!PyArg_ParseTuple(args, "O&ni", convert_address, &data, &nbytes, &root))
        return NULL;
    blocking_call call;
    call_begin(&call);
    return call_end(&call, rankrun_broadcast(joined_job, data, (size_t)nbytes, root)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *native_allreduce(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *data;
    Py_ssize_t count;
    rankrun_dtype dtype;
    int op;
    if (!PyArg_ParseTuple(args, "O&nO&i", convert_address, &data, &count, convert_dtype, &dtype, &op))
        return NULL;
    blocking_call call;
    call_begin(&call);
    rankrun_status status = rankrun_allreduce(joined_job, data, (size_t)count, dtype, (rankrun_op)op);
    return call_end(&call, status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef job_functions[] = {
    {"has_launcher", native_has_launcher, METH_NOARGS, NULL},
    {"fork_is_pending", native_fork_is_pending, METH_NOARGS, NULL},
    {"fork_ranks", native_fork_ranks, METH_NOARGS, NULL},
    {"init", native_init, METH_NOARGS, NULL},
    {"model", native_model, METH_NOARGS, NULL},
    {"send", native_send, METH_VARARGS, NULL},
    {"recv", native_recv, METH_VARARGS, NULL},
    {"heartbeat", native_heartbeat, METH_NOARGS, NULL},
    {"barrier", native_barrier, METH_NOARGS, NULL},
    {"broadcast", native_broadcast, METH_VARARGS, NULL},
    {"allreduce", native_allreduce, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
