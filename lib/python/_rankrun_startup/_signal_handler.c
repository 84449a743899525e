/* The handler with which a thread of Python's writes its own stack, when the launcher asks.
 *
 * It uses faulthandler's code, which needs no GIL. But a signal may catch the interpreter between two frames, and on
 * Python 3.11 to 3.13 that code then follows a stale pointer. So this handler catches the fault, and has the launcher
 * ask again. launcher/inspect/python_stack.h describes the other end. */
#include <Python.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "ipc/stack_answer.h"

enum {
    HIGH_FD = 500
};

static const int fault_signals[2] = {SIGSEGV, SIGBUS};

static int pipe_fd = -1;
static void (*faulthandlers_own)(int signal_number);
/* Only Python 3.11 and 3.12 export it. It is preferred, since faulthandler writes nothing more after it was cut short.
 */
static void (*dump_traceback)(int fd, PyThreadState *thread);

/* For one thread at a time. */
static atomic_bool is_dumping;
static pthread_t dumper;
static sigjmp_buf before_dump;
static struct sigaction programs_own[2];

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (pthread_equal(pthread_self(), dumper))
        siglongjmp(before_dump, 1);
    /* Another thread's fault is the program's. It happens again on return. */
    sigaction(number, &programs_own[number == fault_signals[1]], NULL);
    if (info->si_code <= 0)
        raise(number);
}

static bool dump_own_stack(void)
{
    if (sigsetjmp(before_dump, true) != 0)
        return false;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (thread && dump_traceback)
        dump_traceback(pipe_fd, thread);
    else if (thread)
        faulthandlers_own(STACK_SIGNAL);
    return true;
}

static void on_request(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)context;
    if (info->si_code != SI_TKILL || atomic_exchange(&is_dumping, true))
        return;
    int saved = errno;
    dumper = pthread_self();
    for (int i = 0; i < 2; i++)
        sigaction(fault_signals[i], &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO},
                  &programs_own[i]);
    char ending = dump_own_stack() ? STACK_WHOLE : STACK_TORN;
    for (int i = 0; i < 2; i++)
        sigaction(fault_signals[i], &programs_own[i], NULL);
    atomic_store(&is_dumping, false);
    ssize_t written = write(pipe_fd, &ending, 1);
    (void)written; /* the launcher does not wait for long */
    errno = saved;
}

static PyObject *take_over(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (!PyArg_ParseTuple(args, "i", &pipe_fd))
        return NULL;
    *(void **)&dump_traceback = dlsym(RTLD_DEFAULT, "_Py_DumpTraceback");
    struct sigaction ours = {.sa_sigaction = on_request, .sa_flags = SA_SIGINFO | SA_RESTART}, theirs;
    sigfillset(&ours.sa_mask);
    for (int i = 0; i < 2; i++)
        sigdelset(&ours.sa_mask, fault_signals[i]);
    if (sigaction(STACK_SIGNAL, &ours, &theirs) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    faulthandlers_own = theirs.sa_handler;
    return Py_NewRef(Py_None);
}

static PyObject *move_high(PyObject *Py_UNUSED(module), PyObject *args)
{
    int fd;
    struct rlimit limit = {0};
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    getrlimit(RLIMIT_NOFILE, &limit);
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, limit.rlim_cur / 2 < HIGH_FD ? (int)limit.rlim_cur / 2 : HIGH_FD);
    PyObject *result = moved >= 0 ? PyLong_FromLong(moved) : PyErr_SetFromErrno(PyExc_OSError);
    close(fd);
    return result;
}

PyMODINIT_FUNC PyInit__signal_handler(void);

PyMODINIT_FUNC PyInit__signal_handler(void)
{
    static PyMethodDef functions[] = {{"take_over", take_over, METH_VARARGS, NULL},
                                      {"move_high", move_high, METH_VARARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                     .m_name = "_rankrun_startup._signal_handler",
                                     .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "SIGNAL", STACK_SIGNAL) < 0)
        Py_CLEAR(module);
    return module;
}
