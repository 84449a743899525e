/* Loads the MPI plug-in and starts it. rankrun hides mpirun's variables from the program as RANKRUN_OUTER_*, so they
 * are set again while MPI starts. */
#include "collectives/mpi_loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/scoped.h"
#include "base/text.h"

static const char outer_prefix[] = "RANKRUN_OUTER_";

/* MPI libraries take these over, some as they are loaded, to print traces or to wait for a debugger. */
static const int kept_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGHUP};

/* The MPI whose mpirun started this node's rankrun. NULL if there is none, or rankrun does not support it. */
static const char *mpi_name(void)
{
    const char *name = getenv("RANKRUN_MPI");
    return !name ? NULL : strcmp(name, "openmpi") == 0 ? "openmpi" : strcmp(name, "mpich") == 0 ? "mpich" : NULL;
}

rankrun_status mpi_check_launcher(void)
{
    if (mpi_name())
        return RANKRUN_OK;
    return error_set(RANKRUN_E_UNSUPPORTED,
                     "collectives cross nodes over MPI, and no MPI launcher placed these nodes; start one rankrun on "
                     "each with the mpirun of Open MPI or MPICH, or use your framework's collectives");
}

/* ---- Finding the plug-in ---- */

static bool plugin_is_in(const char *folder, const char *below, char path[PATH_MAX])
{
    return folder && snprintf(path, PATH_MAX, "%s/%s/librankrun-%s.so", folder, below, mpi_name()) < PATH_MAX &&
           access(path, F_OK) == 0;
}

/* It lies beside the shared library or the Python extension. A static program looks near the rankrun command. */
static bool find_plugin(char path[PATH_MAX])
{
    Dl_info self;
    char folder[PATH_MAX];
    char *slash = dladdr(outer_prefix, &self) && realpath(self.dli_fname, folder) ? strrchr(folder, '/') : NULL;
    if (slash)
        *slash = '\0';
    const char *launcher_folder = getenv("RANKRUN_LAUNCHER_DIR");
    return (slash && plugin_is_in(folder, ".", path)) || plugin_is_in(launcher_folder, LIBDIR_FROM_BINDIR, path) ||
           plugin_is_in(launcher_folder, "../lib", path);
}

static rankrun_status load_plugin(const mpi_plugin **result)
{
    char path[PATH_MAX];
    if (!find_plugin(path))
        return error_set(RANKRUN_E_UNSUPPORTED,
                         "collectives between nodes need librankrun-%s.so, which is not installed beside librankrun; "
                         "install lib%s-dev (Debian, Ubuntu) or %s-devel (Fedora, RHEL), and build rankrun again",
                         mpi_name(), mpi_name(), mpi_name());
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *result = module ? dlsym(module, MPI_PLUGIN_SYMBOL) : NULL;
    if (!*result)
        return error_set(RANKRUN_E_UNSUPPORTED, "cannot load %s; build rankrun again on this machine: %s",
                         text_quote(path).text, dlerror());
    return RANKRUN_OK;
}

/* ---- mpirun's variables ---- */

typedef struct {
    const char *name, *outer_value;
    const char *own_value; /* NULL if it was not set */
} outer_variable;

typedef struct {
    arena memory;
    outer_variable *items;
    size_t count;
} outer_variables;

/* They are listed first, because setenv() may move the environment. It never frees the strings. */
static bool outer_variables_set(outer_variables *self)
{
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || strncmp(*entry, outer_prefix, strlen(outer_prefix)) != 0)
            continue;
        const char *start = *entry + strlen(outer_prefix);
        const char *name = arena_copy(&self->memory, start, (size_t)(equals - start));
        outer_variable *items = arena_grow(&self->memory, self->items, self->count, sizeof *items);
        if (!name || !items)
            return false;
        self->items = items;
        items[self->count++] = (outer_variable){name, equals + 1, getenv(name)};
    }
    for (size_t i = 0; i < self->count; i++) {
        if (setenv(self->items[i].name, self->items[i].outer_value, true) < 0 && errno == ENOMEM)
            return false;
    }
    return true;
}

static void outer_variables_restore(outer_variables *self)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->items[i].own_value)
            setenv(self->items[i].name, self->items[i].own_value, true);
        else
            unsetenv(self->items[i].name);
    }
    arena_free(&self->memory);
}

rankrun_status mpi_start(int node_rank, int node_count, int request_count, const mpi_plugin **result)
{
    struct sigaction actions[COUNT_OF(kept_signals)];
    for (size_t i = 0; i < COUNT_OF(kept_signals); i++)
        sigaction(kept_signals[i], NULL, &actions[i]);
    outer_variables outer = {0};
    const mpi_plugin *plugin = NULL;
    rankrun_status status = outer_variables_set(&outer) ? load_plugin(&plugin) : error_no_memory();
    if (status == RANKRUN_OK && !plugin->start(node_rank, node_count, request_count))
        status = error_set(RANKRUN_E_UNSUPPORTED, "cannot start MPI: %s", plugin->last_error());
    outer_variables_restore(&outer);
    for (size_t i = 0; i < COUNT_OF(kept_signals); i++)
        sigaction(kept_signals[i], &actions[i], NULL);
    *result = status == RANKRUN_OK ? plugin : NULL;
    return status;
}
