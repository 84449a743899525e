/* Finds the rankrun program, and the Python that it was installed into. */
#include "process/installation.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launcher_api/base.h"

const char *installation_folder(void)
{
    static char folder[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", folder, sizeof folder - 1);
    char *slash = length > 0 ? memrchr(folder, '/', (size_t)length) : NULL;
    *(slash ? slash + 1 : folder) = '\0';
    return folder;
}

static bool path_beside_program(const char *name, char path[PATH_MAX])
{
    const char *folder = installation_folder();
    return *folder && snprintf(path, PATH_MAX, "%s%s", folder, name) < PATH_MAX;
}

/* The wheel puts a one-line script beside the program, and each installer rewrites that script's #! line to name its
 * own interpreter. */
const char *installation_python(void)
{
    static char path[PATH_MAX], line[PATH_MAX];
    const char *chosen = getenv("PYTHON_EXEC");
    if (chosen && *chosen)
        return chosen;
    if (!path_beside_program(".rankrun-python", path) || io_read_text(path, line, sizeof line) < 0)
        return "python3";
    line[strcspn(line, "\n")] = '\0';
    /* Installers write /bin/sh for a path that is long, has spaces or may move. */
    if (strncmp(line, "#!/", 3) == 0 && strcmp(line, "#!/bin/sh") != 0 && access(line + 2, X_OK) == 0)
        return line + 2;
    return path_beside_program("python3", path) && access(path, X_OK) == 0 ? path : "python3";
}
