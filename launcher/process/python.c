/* Runs an interpreter to find a package. */
#include "process/python.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "launcher_api/base.h"
#include "plan/launch.h"
#include "process/child.h"

#define FIND_PACKAGE LAUNCH_CLEAN_PATH "import importlib.util; sys.exit(not importlib.util.find_spec(sys.argv[1]))"

bool python_has_package(const char *python, char **envp, const char *package)
{
    scoped_fd null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    caller_state caller;
    sigset_t none;
    sigemptyset(&none);
    caller_save(&caller, &none);
    char find[] = FIND_PACKAGE;
    child_program program = {.argv = (char *[]){(char *)python, "-c", find, (char *)package, NULL},
                             .envp = envp,
                             .streams = {null_fd, null_fd, STDERR_FILENO},
                             .kept_fds = {-1, -1},
                             .caller = &caller};
    child_start started;
    int wait_status = -1;
    if (child_spawn(&program, &started) == RANKRUN_OK)
        waitpid(started.pid, &wait_status, 0);
    caller_restore(&caller);
    return wait_status == 0;
}
