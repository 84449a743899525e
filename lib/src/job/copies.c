/* Finds the first copy of the library in this process. A symbol would not do: a program, or a library that was loaded
 * with RTLD_LOCAL, shows none to the others. So each copy marks itself with an ELF note. */
#include "job/copies.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/size.h"

/* Both offsets count from the same place, so their difference holds even if patchelf moves the note. */
__asm__(".pushsection .note.rankrun, \"a\", %note\n"
        ".balign 4\n"
        ".long 8, 8, 1\n"
        ".asciz \"rankrun\"\n"
        ".hidden __ehdr_start\n"
        "1: .long api_of_this_copy - 1b, __ehdr_start - 1b\n"
        ".popsection");

typedef struct {
    ElfW(Nhdr) head;
    char name[8];
    int32_t table_offset_bytes, elf_header_offset_bytes;
} copy_note;

typedef struct {
    const api_table *table;
    const char *path;
} copy;

static const void *address_in(const struct dl_phdr_info *object, uintptr_t offset_bytes)
{
    return (const void *)(object->dlpi_addr + offset_bytes); // NOLINT(performance-no-int-to-ptr): the loader's type
}

static const copy_note *find_note(const struct dl_phdr_info *object, const ElfW(Phdr) * header)
{
    static const copy_note ours = {.head = {8, 8, 1}, .name = "rankrun"};
    size_t alignment_bytes = size_max(header->p_align, 4);
    for (size_t at = 0; at + sizeof ours <= header->p_memsz;) {
        const copy_note *note = address_in(object, header->p_vaddr + at);
        if (memcmp(note, &ours, offsetof(copy_note, table_offset_bytes)) == 0)
            return note;
        at = size_round_up(at + sizeof note->head + note->head.n_namesz, alignment_bytes);
        at = size_round_up(at + note->head.n_descsz, alignment_bytes);
    }
    return NULL;
}

static int look_in(struct dl_phdr_info *object, size_t info_bytes, void *result)
{
    (void)info_bytes;
    const copy_note *note = NULL;
    uintptr_t elf_header = 0;
    for (const ElfW(Phdr) *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
        if (each->p_type == PT_LOAD && each->p_offset == 0 && each->p_filesz > 0)
            elf_header = each->p_vaddr;
        if (each->p_type == PT_NOTE && !note)
            note = find_note(object, each);
    }
    if (!note)
        return false;
    const api_table *table =
        address_in(object, elf_header + (uintptr_t)(note->table_offset_bytes - note->elf_header_offset_bytes));
    if (table->self != table)
        return false;
    *(copy *)result = (copy){table, object->dlpi_name};
    return true;
}

const api_table *copies_find_first(void)
{
    copy first = {.table = &api_of_this_copy};
    dl_iterate_phdr(look_in, &first);
    if (first.table != &api_of_this_copy && first.path[0] != '\0') /* the program itself has no name here */
        dlopen(first.path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    return first.table;
}
