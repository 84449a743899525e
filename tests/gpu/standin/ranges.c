/* The stand-in's address space: which device addresses this process has, and what lies behind each. */
#include "standin.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static range *ranges;

range *range_add(range_kind kind, size_t size_bytes)
{
    /* Forked processes would otherwise all get the same addresses. */
    size_t shift_bytes = (size_t)(getpid() % 251 + 1) * HEADER_BYTES;
    char *room = mmap(NULL, size_bytes + shift_bytes, kind == RANGE_PINNED ? PROT_READ | PROT_WRITE : PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    range *added = malloc(sizeof *added);
    if (room == MAP_FAILED || !added)
        violation("the host is out of memory");
    munmap(room + size_bytes, shift_bytes);
    *added = (range){.next = ranges, .kind = kind, .address = room, .size_bytes = size_bytes};
    return ranges = added;
}

void range_remove(range *self)
{
    work_require_idle(self);
    range **link = &ranges;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    if (self->memory)
        file_unmap(self->memory);
    munmap(self->address, self->size_bytes);
    free(self);
}

range *range_containing(const void *address)
{
    range *found = ranges;
    while (found && (uintptr_t)address - (uintptr_t)found->address >= found->size_bytes)
        found = found->next;
    return found;
}

range *range_imported(const char *name, int gpu)
{
    for (range *each = ranges; each; each = each->next)
        if (each->kind == RANGE_IMPORTED && each->context_gpu == gpu && strcmp(each->memory->name, name) == 0)
            return each;
    return NULL;
}

range *range_at(const void *address, range_kind kind)
{
    range *found = range_containing(address);
    if (!found || found->address != address || found->kind != kind)
        violation("%p is not the start of memory of the kind that this call takes", address);
    return found;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    EXCLUSIVELY;
    const range *found = range_containing(ptr);
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    if (found && found->kind == RANGE_PINNED) {
        attributes->type = cudaMemoryTypeHost;
    } else if (found && found->memory) {
        attributes->type = cudaMemoryTypeDevice;
        int ordinal = ordinal_of(found->memory->gpu);
        attributes->device = ordinal >= 0 ? ordinal : ordinal_of(found->context_gpu);
        attributes->devicePointer = found->readers >> current_gpu() & 1 ? (void *)ptr : NULL;
    }
    return cudaSuccess;
}
