/* Asks a Python interpreter what it has. */
#pragma once

#include <stdbool.h>

/* Does not import the package, which for torch would take seconds. False too if the interpreter cannot be run. */
bool python_has_package(const char *python, char **envp, const char *package);
