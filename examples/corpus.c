/* Training examples, drawn from any file. It is mapped, so all ranks share one copy in the page cache. */
#include "corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "example.h"

corpus corpus_open(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        die("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size <= CONTEXT_BYTES)
        die("%s must be a file of more than %d bytes", path, CONTEXT_BYTES);
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        die("cannot map %s: %s", path, strerror(errno));
    close(fd);
    return (corpus){bytes, (size_t)status.st_size};
}

void corpus_close(corpus *text)
{
    munmap(text->bytes, text->size_bytes);
}

sample corpus_sample(const corpus *text, int step, int index)
{
    size_t start = scramble((uint64_t)step << 32 | (uint64_t)index) % (text->size_bytes - CONTEXT_BYTES);
    sample drawn;
    memcpy(&drawn, text->bytes + start, sizeof drawn);
    return drawn;
}

uint64_t scramble(uint64_t counter)
{
    uint64_t mixed = (counter + 1) * 0x9e3779b97f4a7c15U; /* SplitMix64 */
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
}
