/* Explains why a program cannot be executed. */
#include "process/unstartable.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/exit.h"
#include "base/io.h"
#include "base/text.h"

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

int unstartable_explain(const char *program, int exec_errno)
{
    phrase name = text_quote(program);
    struct stat file;
    bool is_path = strchr(program, '/') != NULL, exists = stat(program, &file) == 0;
    errno = exec_errno;
    if (exec_errno == ENOENT && is_path && exists)
        explain_interpreter(program);
    else if (exec_errno == ENOENT && exists)
        error_format("command %s was not found in PATH; to run the file in this folder, put \"./\" before it",
                     name.text);
    else if (exec_errno == ENOENT)
        error_format("command %s was not found; check its spelling%s", name.text, is_path ? "" : " and PATH");
    else if (exec_errno == EACCES && exists && S_ISDIR(file.st_mode))
        error_format("cannot run %s: it is a folder", name.text);
    else if (exec_errno == EACCES)
        error_format("cannot run %s: permission denied; make it executable with \"chmod +x\"", name.text);
    else
        error_format_errno("cannot run %s", name.text);
    return exec_errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}
