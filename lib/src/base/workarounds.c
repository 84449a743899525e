/* All C code that is there because of how another program behaves: the OpenMP runtimes, PyTorch and timeout(1). */
#include "base/workarounds.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/scoped.h"
#include "base/threads.h"

/* OpenMP. A process may have several runtimes, since Python's wheels each bring their own. Every release of libgomp
 * needs its workers ended before a fork. A runtime that lacks a function is passed over. */

enum {
    MAX_RUNTIMES = 32,
    PAUSE_SOFT = 1 /* omp_pause_soft, which keeps the program's settings */
};

typedef struct {
    const char *path;
    void *handle;
    size_t tls_module;
    const void *tls_image; /* how a new thread's variables begin; zeros follow */
    size_t tls_image_bytes;
    size_t tls_bytes;
} runtime;

typedef struct {
    runtime items[MAX_RUNTIMES];
    size_t count;
} runtime_list;

/* Such as libgomp-a34b3233.so.1 or libiomp5.so. */
static int note_candidate(struct dl_phdr_info *object, size_t size_bytes, void *context)
{
    (void)size_bytes;
    runtime_list *list = context;
    if (!strstr(basename(object->dlpi_name), "omp"))
        return 0;
    runtime *found = &list->items[list->count++];
    *found = (runtime){.path = object->dlpi_name, .tls_module = object->dlpi_tls_modid};
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type != PT_TLS)
            continue;
        found->tls_image = (const void *)(object->dlpi_addr + part->p_vaddr); // NOLINT(performance-no-int-to-ptr)
        found->tls_image_bytes = part->p_filesz;
        found->tls_bytes = part->p_memsz;
    }
    return list->count == MAX_RUNTIMES;
}

/* RTLD_DEFAULT alone would find only the first runtime, and none that was loaded with RTLD_LOCAL. It is for one that
 * was linked into the program. A runtime may thus be visited twice. */
static void visit_runtimes(void (*visit)(const runtime *library, int argument), int argument)
{
    runtime_list list = {.count = 0};
    dl_iterate_phdr(note_candidate, &list);
    for (runtime *library = list.items; library < list.items + list.count; library++) {
        library->handle = dlopen(library->path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library->handle)
            continue;
        visit(library, argument);
        dlclose(library->handle);
    }
    visit(&(runtime){.handle = RTLD_DEFAULT}, argument);
    dlerror(); /* the program is not to find our failed look-ups there */
}

static void pause_runtime(const runtime *library, int kind)
{
    int (*pause_all)(int);
    *(void **)&pause_all = dlsym(library->handle, "omp_pause_resource_all");
    if (pause_all)
        pause_all(kind);
}

static void set_thread_count(const runtime *library, int count)
{
    void (*set_count)(int);
    *(void **)&set_count = dlsym(library->handle, "omp_set_num_threads");
    if (set_count)
        set_count(count);
}

/* The loader says where this thread's variables are only once they have been looked up. */
static char *find_thread_variables(const runtime *library)
{
    void *(*look_up)(size_t module_and_offset[2]);
    *(void **)&look_up = dlsym(RTLD_DEFAULT, "__tls_get_addr");
    if (look_up)
        look_up((size_t[]){library->tls_module, 0});
    char *variables = NULL;
    return dlinfo(library->handle, RTLD_DI_TLS_DATA, &variables) == 0 ? variables : NULL;
}

/* A libgomp from before GCC 9, as in the wheels of torch 2.4 and scikit-learn 1.5, has no call to end its workers. */
static bool is_old_libgomp(const runtime *library)
{
    return library->tls_bytes > 0 && strstr(basename(library->path), "libgomp") &&
           !dlsym(library->handle, "omp_pause_resource_all");
}

static void mark_if_worker(void *primary_thread)
{
    if (!pthread_equal(pthread_self(), *(pthread_t *)primary_thread))
        threads_mark_dispensable();
}

/* Its workers stay, but no child will miss them. Only a parallel region tells them from other threads. */
static void mark_workers_if_old_libgomp(const runtime *library, int unused)
{
    (void)unused;
    void (*run_parallel)(void (*body)(void *), void *context, unsigned thread_count, unsigned flags);
    *(void **)&run_parallel = dlsym(library->handle, "GOMP_parallel");
    if (run_parallel && is_old_libgomp(library) && threads_count(getpid()) > 1)
        run_parallel(mark_if_worker, &(pthread_t){pthread_self()}, 0, 0);
}

/* It finds its workers through its thread-local variables, so with those reset it starts new ones. */
static void reset_if_old_libgomp(const runtime *library, int unused)
{
    (void)unused;
    int (*get_count)(void);
    *(void **)&get_count = dlsym(library->handle, "omp_get_max_threads");
    char *variables = get_count && is_old_libgomp(library) ? find_thread_variables(library) : NULL;
    if (!variables)
        return;
    int count = get_count();
    memset(variables, 0, library->tls_bytes);
    memcpy(variables, library->tls_image, library->tls_image_bytes);
    set_thread_count(library, count);
}

void openmp_end_workers(void)
{
    visit_runtimes(pause_runtime, PAUSE_SOFT);
    visit_runtimes(mark_workers_if_old_libgomp, 0);
}

void openmp_forget_workers(void)
{
    visit_runtimes(reset_if_old_libgomp, 0);
}

void openmp_set_thread_count(int count)
{
    visit_runtimes(set_thread_count, count);
}

/* This is the file's name from LLVM 12 on. */
void openmp_remove_file(pid_t pid)
{
    char path[96];
    snprintf(path, sizeof path, "/dev/shm/__KMP_REGISTERED_LIB_%d_%d", pid, (int)getuid());
    unlink(path);
}

/* Both parts must be in a text: a download can be "reset by peer" too. */
typedef struct {
    const char *source, *complaint;
} wording;

static bool has_wording(const char *text, const wording *wordings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strstr(text, wordings[i].source) && strstr(text, wordings[i].complaint))
            return true;
    }
    return false;
}

/* As PyTorch 2.4 to 2.16 and its back ends say it. */
static const wording lost_peer_wordings[] = {
    {"gloo", "closed by peer"},
    {"gloo", "reset by peer"},
    {"gloo", "Broken pipe"},
    {"gloo", "Socket unexpectedly closed"},
    {"NCCL", "remote process exited"},
    {"ncclRemoteError", ""},
    /* The store, which lives in rank 0. */
    {"DistNetworkError", "reset by peer"},
    {"DistNetworkError", "Broken pipe"},
    {"DistNetworkError", "Connection was likely closed"},
};

bool lost_peer_is_meant(const char *text)
{
    return has_wording(text, lost_peer_wordings, COUNT_OF(lost_peer_wordings));
}

/* From the same versions. */
static const wording timeout_wordings[] = {
    {"gloo", "Timed out"},
    {"monitoredBarrier", ""},
    {"Watchdog caught collective operation timeout", ""}, /* NCCL */
    {"DistStoreError", "imeout"},
    {"DistStoreError", "Timed out"},
    {"DistNetworkError", "timed out"},
    {"DataLoader timed out", ""},
    {"rankrun", "TimeoutError"},
};

bool timeout_is_meant(const char *text)
{
    return has_wording(text, timeout_wordings, COUNT_OF(timeout_wordings));
}

static bool ends_with(const char *text, const char *ending)
{
    return strlen(text) >= strlen(ending) && strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

/* Those of pdb (Python 3.10 to 3.14), and of debuggers that are built on it. */
bool debugger_prompts_with(const char *line)
{
    return ends_with(line, "(Pdb)") || ends_with(line, "(Pdb++)") || ends_with(line, "ipdb>");
}

/* The same debuggers, and pydevd, which serves VS Code and PyCharm. */
bool debugger_waits_in(const char *frame)
{
    bool is_in_debugger = strstr(frame, "/pdb.py\"") || strstr(frame, "/debugger.py\"");
    return (is_in_debugger && ends_with(frame, ", in interaction")) ||
           (strstr(frame, "pydevd") && ends_with(frame, "do_wait_suspend"));
}

/* timeout(1), as of GNU coreutils 9.1, signals its command and then its own process group, which holds the command. */
bool sender_signals_twice(pid_t sender)
{
    char path[64], name[32];
    snprintf(path, sizeof path, "/proc/%d/comm", sender);
    return io_read_text(path, name, sizeof name) > 0 && strcmp(name, "timeout\n") == 0;
}
