/* Builds paths in buffers of PATH_MAX bytes. */
#include "format/path.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

rankrun_status path_format(file_path *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_set(RANKRUN_E_INVALID, "the path is longer than the limit of %d bytes", PATH_MAX - 1);
    return RANKRUN_OK;
}

rankrun_status path_join(file_path *path, const char *folder, const char *name)
{
    return path_format(path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}
