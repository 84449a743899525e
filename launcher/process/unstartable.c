/* Explains why a program cannot be executed. */
#include "process/unstartable.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/environment.h"
#include "launcher_api/base.h"
#include "process/executable.h"

/* The file is there, so what the kernel could not find is what runs it. */
static void explain_interpreter(const char *program)
{
    char head[256];
    if (io_read_text(program, head, sizeof head) < 2 || strncmp(head, "#!", 2) != 0) {
        error_format("cannot run %s: its dynamic loader is missing; rebuild it for this system",
                     text_quote(program).text);
        return;
    }
    char *interpreter = head + 2 + strspn(head + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    error_format("cannot run %s: its interpreter %s was not found; %s", text_quote(program).text,
                 text_quote(interpreter).text,
                 strchr(interpreter, '\r') ? "the file has Windows line ends, which dos2unix removes"
                                           : "install it, or correct the file's #! line");
}

/* The first file that execvp() tried, or NULL. Its errno cannot tell: any closed folder in PATH gives EACCES. */
static const char *find_in_path(const char *program, const char *folders, char path[PATH_MAX])
{
    while (executable_next_place(&folders, program, path)) {
        if (access(path, F_OK) == 0)
            return path;
    }
    return NULL;
}

static bool is_executable(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

static bool is_assignment(const char *word)
{
    size_t name_bytes = environment_name_bytes(word);
    return name_bytes > 0 && word[name_bytes] == '=';
}

/* For a program that does not exist. Often the command was written for a shell, and none reads it. */
static int explain_absence(const char *program)
{
    const char *fix = strchr(program, '/') ? "check its spelling" : "check its spelling and PATH";
    if (is_assignment(program))
        fix = "no shell runs it, so put \"env\" first, or set the variable for rankrun or under [env]";
    else if (strcmp(program, "cd") == 0 || strcmp(program, "source") == 0 || strcmp(program, "export") == 0)
        fix = "no shell runs it, so write sh -c '...'";
    else if (strchr(program, ' '))
        fix = "if that is a program with its arguments, take the quotes off";
    error_format("command %s was not found; %s", text_quote(program).text, fix);
    return EXIT_NOT_FOUND;
}

static int explain_file(const char *path, int exec_errno)
{
    phrase name = text_quote(path);
    struct stat file;
    bool exists = stat(path, &file) == 0;
    if (exec_errno == ENOENT && !exists)
        return explain_absence(path);
    errno = exec_errno;
    if (exec_errno == ENOENT)
        explain_interpreter(path);
    else if (exec_errno == EACCES && exists && S_ISDIR(file.st_mode))
        error_format("cannot run %s: it is a folder", name.text);
    else if (exec_errno == EACCES)
        error_format("cannot run %s: permission denied; make it executable with \"chmod +x\"", name.text);
    else if (exec_errno == E2BIG)
        error_format("cannot run %s: its arguments and variables are too long; pass long values in a file", name.text);
    else
        error_format_errno("cannot run %s", name.text);
    return exec_errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

int unstartable_explain(const char *program, char *const *envp, int exec_errno)
{
    if (strchr(program, '/') || (exec_errno != ENOENT && exec_errno != EACCES))
        return explain_file(program, exec_errno);
    char path[PATH_MAX];
    if (find_in_path(program, executable_folders(envp), path))
        return explain_file(path, is_executable(path) ? ENOENT : EACCES);
    if (access(program, F_OK) < 0)
        return explain_absence(program);
    error_format("command %s was not found in PATH; to run the file in this folder, put \"./\" before it",
                 text_quote(program).text);
    return EXIT_NOT_FOUND;
}
