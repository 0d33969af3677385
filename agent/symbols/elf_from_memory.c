#include "agent/symbols/elf_from_memory.h"

#include "agent/symbols/process_memory.h"
#include "common/buffer.h"

#include <elf.h>

#define MAX_SIZE (32 * MIB)

struct memory_copy {
    struct process_memory memory;
    const struct mapping *wanted;
    struct buffer bytes; /* laid out as in the file */
    uint64_t origin;
};

static bool copy_part(void *context, const struct mapping *part)
{
    struct memory_copy *memory_copy = context;
    struct buffer *bytes = &memory_copy->bytes;
    uint64_t size = part->end - part->start, end = part->offset + size;

    if (part->inode != memory_copy->wanted->inode || part->device != memory_copy->wanted->device)
        return true;
    if (part->offset > MAX_SIZE || end > MAX_SIZE || (bytes->size == 0 && part->offset != 0))
        return false;
    if (bytes->size == 0)
        memory_copy->origin = part->start;
    if (end > bytes->size) {
        memset(buffer_reserve(bytes, end - bytes->size), 0, end - bytes->size);
        bytes->size = end;
    }
    return process_memory_read(&memory_copy->memory, part->start, bytes->bytes + part->offset,
                               size) &&
           memcmp(bytes->bytes, ELFMAG, SELFMAG) == 0;
}

struct image *elf_from_memory(pid_t tid, const struct mapping *mapping)
{
    struct memory_copy memory_copy = {.wanted = mapping};

    if (process_memory_open(&memory_copy.memory, tid, tid))
        mapping_list(tid, 'r', copy_part, &memory_copy);
    descriptor_auto(&memory_copy.memory.fd);

    AUTO(buffer) struct buffer bytes = memory_copy.bytes;
    Elf64_Ehdr *header = (Elf64_Ehdr *)bytes.bytes;

    if (bytes.size < sizeof(*header) || memcmp(header, ELFMAG, SELFMAG) != 0 ||
        header->e_ident[EI_CLASS] != ELFCLASS64)
        return NULL;
    header->e_shnum = 0; /* sections are not loaded */
    return image_of_bytes(bytes.bytes, bytes.size, memory_copy.origin);
}
