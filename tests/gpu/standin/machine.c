/* The stand-in's settings, and the folder that stands for the machine. */
#include "standin.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

_Thread_local const char *current_call = "a call";

int machine_open(const char *name, int flags)
{
    char path[PATH_MAX];
    const char *folder = getenv("STANDIN_DIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "", name);
    return folder ? open(path, flags | O_CLOEXEC, 0666) : -1;
}

void violation(const char *format, ...)
{
    char rule[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rule, sizeof rule, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "CUDA stand-in: %s: %s\n", current_call, rule);
    dprintf(machine_open("violations", O_WRONLY | O_CREAT | O_APPEND), "%s: %s\n", current_call, rule);
    abort();
}

long setting(const char *name, long fallback)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}
