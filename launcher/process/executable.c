/* Works out what execvp() would do with a program. A forecast of failure refuses the job, so any doubt counts as
 * success, and is left to the real call. */
#include "process/executable.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "config/environment.h"
#include "launcher_api/base.h"

/* The kernel's limits. */
enum {
    SCRIPT_HEAD_BYTES = 256,
    MOST_INTERPRETERS = 4,
    PAGES_PER_STRING = 32
};

/* The linker's name for this program's own ELF header. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start");

const char *executable_folders(char *const *envp)
{
    const char *search_path = environment_find(envp, "PATH");
    return search_path ? search_path : "/bin:/usr/bin";
}

bool executable_next_place(const char **folders, const char *program, char path[PATH_MAX])
{
    while (*folders) {
        const char *start = *folders, *end = strchrnul(start, ':');
        *folders = *end ? end + 1 : NULL;
        if (snprintf(path, PATH_MAX, "%.*s%s%s", (int)(end - start), start, end > start ? "/" : "", program) < PATH_MAX)
            return true;
    }
    return false;
}

static int permission_errno(const char *path)
{
    struct stat file;
    if (stat(path, &file) == 0 && access(path, X_OK) == 0)
        return S_ISREG(file.st_mode) ? 0 : EACCES;
    bool is_sure = errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP || errno == ENAMETOOLONG;
    return is_sure ? errno : 0;
}

/* A program for another machine may be run by an emulator, which has its own place for loaders. */
static int dynamic_loader_errno(int fd)
{
    ElfW(Ehdr) header;
    if (!io_read_at(fd, &header, sizeof header, 0) || memcmp(header.e_ident, own_header.e_ident, EI_OSABI) != 0 ||
        header.e_machine != own_header.e_machine)
        return 0;
    ElfW(Phdr) segment;
    for (size_t i = 0; i < header.e_phnum; i++) {
        char loader[PATH_MAX] = "";
        if (!io_read_at(fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment))
            return 0;
        if (segment.p_type == PT_INTERP && segment.p_filesz < sizeof loader &&
            io_read_at(fd, loader, segment.p_filesz, segment.p_offset))
            return permission_errno(loader);
    }
    return 0;
}

static exec_forecast forecast_file(const char *program)
{
    exec_forecast result = {0};
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", program) >= PATH_MAX)
        return (exec_forecast){.exec_errno = ENAMETOOLONG};
    for (int depth = 0; depth <= MOST_INTERPRETERS; depth++) {
        result.exec_errno = permission_errno(path);
        scoped_fd fd = result.exec_errno == 0 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
        char head[SCRIPT_HEAD_BYTES + 1] = "";
        if (fd < 0 || pread(fd, head, SCRIPT_HEAD_BYTES, 0) < 0)
            break;
        if (strncmp(head, "#!", 2) != 0) {
            result.exec_errno = dynamic_loader_errno(fd);
            break;
        }
        result.is_script = true;
        const char *name = head + 2 + strspn(head + 2, " \t");
        size_t length = strcspn(name, " \t\n");
        if (length == 0 || name + length >= head + SCRIPT_HEAD_BYTES - 1) /* execvp() gives it to the shell */
            break;
        snprintf(path, sizeof path, "%.*s", (int)length, name);
    }
    return result;
}

static exec_forecast forecast_search(const char *program, const char *folders)
{
    bool was_denied = false;
    char path[PATH_MAX];
    while (program[0] && executable_next_place(&folders, program, path)) {
        exec_forecast result = forecast_file(path);
        if (result.exec_errno == 0 || result.exec_errno == ELOOP)
            return result;
        was_denied |= result.exec_errno == EACCES;
    }
    return (exec_forecast){.exec_errno = was_denied ? EACCES : ENOENT};
}

/* Adds their size to `*total_bytes`, and tells whether each alone is short enough. */
static bool strings_fit(char *const *strings, size_t *total_bytes)
{
    for (; *strings; strings++) {
        size_t size_bytes = strlen(*strings) + 1;
        if (size_bytes > PAGES_PER_STRING * (size_t)getpagesize())
            return false;
        *total_bytes += size_bytes + sizeof *strings;
    }
    return true;
}

exec_forecast executable_forecast(char *const *argv, char *const *envp)
{
    size_t total_bytes = 0;
    if (!strings_fit(argv, &total_bytes) || !strings_fit(envp, &total_bytes) ||
        total_bytes > (size_t)sysconf(_SC_ARG_MAX))
        return (exec_forecast){.exec_errno = E2BIG};
    return strchr(argv[0], '/') ? forecast_file(argv[0]) : forecast_search(argv[0], executable_folders(envp));
}
