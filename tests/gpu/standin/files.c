/* The stand-in's GPU memory, as files. An allocation lives while its creator's open file holds a lock on it, so the
 * kernel frees it however its processes end. */
#include "standin.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    JUNK = 0xcd
};

static const char *folder(void)
{
    const char *path = getenv("STANDIN_DIR");
    if (!path)
        violation("STANDIN_DIR is not set");
    return path;
}

static void path_of(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", folder(), name);
}

int file_open(const char *name)
{
    char path[PATH_MAX];
    path_of(name, path);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -1;
    /* A file is locked before it grows, so an empty one may be about to be. */
    bool has_grown = lseek(fd, 0, SEEK_END) > 0;
    if (has_grown && flock(fd, LOCK_SH | LOCK_NB) < 0)
        return fd;
    if (has_grown)
        unlink(path);
    close(fd);
    return -1;
}

uint64_t file_total_bytes(void)
{
    return (uint64_t)setting("STANDIN_MEMORY_MIB", 1024) << 20;
}

uint64_t file_free_bytes(int gpu)
{
    uint64_t used_bytes = 0;
    DIR *listing = opendir(folder());
    if (!listing)
        violation("STANDIN_DIR cannot be read");
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int fd = strncmp(entry->d_name, "gpu", 3) == 0 && entry->d_name[3] == '0' + gpu ? file_open(entry->d_name) : -1;
        if (fd >= 0) {
            used_bytes += (uint64_t)lseek(fd, 0, SEEK_END) - HEADER_BYTES;
            close(fd);
        }
    }
    closedir(listing);
    return used_bytes < file_total_bytes() ? file_total_bytes() - used_bytes : 0;
}

allocation *file_map(int fd)
{
    struct stat status;
    void *base = MAP_FAILED;
    if (fstat(fd, &status) == 0)
        base = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        violation("that is not an allocation");
    madvise(base, (size_t)status.st_size, MADV_DONTFORK);
    return base;
}

void file_unmap(allocation *self)
{
    munmap(self, HEADER_BYTES + self->size_bytes);
}

int file_create(int gpu, size_t size_bytes)
{
    static unsigned serial;
    if (size_bytes > file_free_bytes(gpu))
        return -1;
    char name[sizeof(allocation){0}.name], path[PATH_MAX];
    snprintf(name, sizeof name, "gpu%d-%d-%u.memory", gpu, getpid(), serial++);
    path_of(name, path);
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return -1;
    if (flock(fd, LOCK_EX) < 0 || ftruncate(fd, (off_t)(HEADER_BYTES + size_bytes)) < 0)
        violation("STANDIN_DIR cannot hold an allocation");
    allocation *made = file_map(fd);
    memcpy(made->name, name, strlen(name));
    made->size_bytes = size_bytes;
    made->gpu = gpu;
    made->creator_pid = getpid();
    memset((char *)made + HEADER_BYTES, JUNK, size_bytes);
    file_unmap(made);
    return fd;
}

/* A process that is ending has lost its mappings by the time that its descriptors close. */
static bool is_mapped_by(int pid, const char *name)
{
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    bool is_mapped = false;
    while (maps && !is_mapped && fgets(line, sizeof line, maps))
        is_mapped = strstr(line, name) != NULL;
    if (maps)
        fclose(maps);
    return is_mapped;
}

int file_find_importer(const allocation *self)
{
    for (size_t i = 0; i < sizeof self->importer_pids / sizeof self->importer_pids[0]; i++) {
        int pid = self->importer_pids[i];
        if (pid != 0 && is_mapped_by(pid, self->name))
            return pid;
    }
    return 0;
}
