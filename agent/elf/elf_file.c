#include "agent/elf/elf_file.h"

#include "agent/elf/compressed_section.h"
#include "agent/elf/dynamic_section.h"
#include "common/text.h"

#define MAX_SEGMENTS 256
#define MAX_SECTIONS 4096
#define MAX_UNPACKED (64 * MIB)

#if defined(__x86_64__)
#define NATIVE_MACHINE EM_X86_64
#else
#define NATIVE_MACHINE EM_AARCH64
#endif

/* Loads one of the two tables of headers, or hides it from libelf by editing our copy. */
#define LOAD_TABLE(image, header, offset, count, type, cap)                             \
    do {                                                                                \
        if ((header)->count == 0 || (header)->count > (cap) ||                          \
            image_load(image, (header)->offset, (header)->count * sizeof(type)).failed) \
            (header)->offset = (header)->count = 0;                                     \
    } while (0)

static Elf *open_elf(struct image *image)
{
    struct cursor start = image_load(image, 0, sizeof(Elf64_Ehdr));
    Elf64_Ehdr *wide = (Elf64_Ehdr *)start.bytes;
    Elf32_Ehdr *narrow = (Elf32_Ehdr *)start.bytes;

    if (start.failed || wide->e_ident[EI_DATA] != ELFDATA2LSB)
        return NULL;
    if (wide->e_ident[EI_CLASS] == ELFCLASS64) {
        LOAD_TABLE(image, wide, e_phoff, e_phnum, Elf64_Phdr, MAX_SEGMENTS);
        LOAD_TABLE(image, wide, e_shoff, e_shnum, Elf64_Shdr, MAX_SECTIONS);
    } else {
        LOAD_TABLE(image, narrow, e_phoff, e_phnum, Elf32_Phdr, MAX_SEGMENTS);
        LOAD_TABLE(image, narrow, e_shoff, e_shnum, Elf32_Shdr, MAX_SECTIONS);
    }
    elf_version(EV_CURRENT);
    return elf_memory((char *)start.bytes, image_size(image));
}

static void read_segments(struct elf_file *file)
{
    GElf_Phdr segment;

    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++)
        ARRAY_PUSH(&file->segments, segment);
}

static void read_sections(struct elf_file *file)
{
    struct elf_section section = {.name = ""};

    while (file->sections.count < file->header.e_shnum &&
           gelf_getshdr(elf_getscn(file->elf, file->sections.count), &section.header))
        ARRAY_PUSH(&file->sections, section);

    const struct elf_section *names = elf_file_section_number(file, file->header.e_shstrndx);

    ARRAY_EACH (each, &file->sections)
        each->name = elf_file_string(file, names, each->header.sh_name) ?: "";
}

static void read_notes(struct elf_file *file, uint64_t offset, uint64_t size)
{
    struct cursor notes = image_load(file->image, offset, MIN(size, 4 * KIB));

    while (cursor_left(&notes) && !file->build_id.size) {
        uint64_t name_size = cursor_u32(&notes), value_size = cursor_u32(&notes);
        uint32_t type = cursor_u32(&notes);
        const char *name = cursor_take(&notes, roundup(name_size, 4));
        const void *value = cursor_take(&notes, roundup(value_size, 4));

        if (!notes.failed && type == NT_GNU_BUILD_ID && name_size == sizeof("GNU") &&
            memcmp(name, "GNU", name_size) == 0 && value_size <= sizeof(file->build_id.bytes)) {
            memcpy(file->build_id.bytes, value, value_size);
            file->build_id.size = value_size;
        }
    }
}

/* In a debug file only the sections can be believed, and a program need not have any. */
static void read_build_id(struct elf_file *file)
{
    ARRAY_EACH (section, &file->sections)
        if (section->header.sh_type == SHT_NOTE && !file->build_id.size)
            read_notes(file, section->header.sh_offset, section->header.sh_size);
    ARRAY_EACH (segment, &file->segments)
        if (segment->p_type == PT_NOTE && !file->build_id.size)
            read_notes(file, segment->p_offset, segment->p_filesz);
}

struct elf_file *elf_file_new(struct image *image)
{
    AUTO(elf_file) struct elf_file *file = NEW(struct elf_file);

    file->image = image;
    file->elf = image ? open_elf(image) : NULL;
    if (!file->elf || !gelf_getehdr(file->elf, &file->header))
        return NULL;
    read_segments(file);
    read_sections(file);
    if (file->sections.count == 0)
        dynamic_section_restore_headers(file);
    read_build_id(file);
    return TAKE(file);
}

struct image *elf_file_close(struct elf_file *file)
{
    struct image *image = file->image;

    elf_end(file->elf);
    free(file->unpacked);
    ARRAY_RELEASE(&file->segments);
    ARRAY_RELEASE(&file->sections);
    free(file);
    return image;
}

void elf_file_free(struct elf_file *file)
{
    if (file)
        image_free(elf_file_close(file));
}

bool elf_file_is_native(const struct elf_file *file)
{
    return file->header.e_ident[EI_CLASS] == ELFCLASS64 && file->header.e_machine == NATIVE_MACHINE;
}

const struct elf_section *elf_file_section_number(const struct elf_file *file, uint64_t number)
{
    if (number == SHN_UNDEF || number >= file->sections.count)
        return NULL;

    const struct elf_section *section = &file->sections.items[number];
    uint64_t size = image_size(file->image);

    if (section->header.sh_type == SHT_NOBITS || section->header.sh_offset > size ||
        section->header.sh_size > size - section->header.sh_offset)
        return NULL;
    return section;
}

const struct elf_section *elf_file_section(const struct elf_file *file, const char *name)
{
    for (size_t i = 0; i < file->sections.count; i++)
        if (text_equal(file->sections.items[i].name, name))
            return elf_file_section_number(file, i);
    return NULL;
}

const struct elf_section *elf_file_section_of_type(const struct elf_file *file, uint32_t type)
{
    for (size_t i = 0; i < file->sections.count; i++)
        if (file->sections.items[i].header.sh_type == type)
            return elf_file_section_number(file, i);
    return NULL;
}

struct cursor elf_file_load(struct elf_file *file, const struct elf_section *section)
{
    if (!section)
        return (struct cursor){.failed = true};
    return image_load(file->image, section->header.sh_offset, section->header.sh_size);
}

Elf_Data *elf_file_data(struct elf_file *file, const struct elf_section *section)
{
    if (elf_file_load(file, section).failed)
        return NULL;
    return compressed_section_data(file->elf, elf_getscn(file->elf, section - file->sections.items),
                                   MAX_UNPACKED, &file->unpacked);
}

const char *elf_file_string(struct elf_file *file, const struct elf_section *strings,
                            uint64_t offset)
{
    if (!strings || offset >= strings->header.sh_size)
        return NULL;
    return image_string(file->image, strings->header.sh_offset + offset,
                        strings->header.sh_size - offset);
}

const GElf_Phdr *elf_file_segment_at(const struct elf_file *file, uint64_t address)
{
    for (size_t i = 0; i < file->segments.count; i++) {
        const GElf_Phdr *segment = &file->segments.items[i];

        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return segment;
    }
    return NULL;
}

struct cursor elf_file_code(struct elf_file *file, uint64_t address, size_t size)
{
    const GElf_Phdr *segment = elf_file_segment_at(file, address);

    if (!segment)
        return (struct cursor){.failed = true};

    uint64_t depth = address - segment->p_vaddr;

    return image_load(file->image, segment->p_offset + depth, MIN(size, segment->p_filesz - depth));
}

/*
 * Mappings are whole pages, and lld packs segments so that one page of the file holds parts of
 * several. The one that was meant is executable, and otherwise the one that fills most of it.
 */
uint64_t elf_file_bias(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    uint64_t bias = 0, best = 0;

    for (size_t i = 0; i < file->segments.count; i++) {
        const GElf_Phdr *segment = &file->segments.items[i];
        uint64_t start = MAX(offset, segment->p_offset);
        uint64_t end = MIN(offset + size, segment->p_offset + segment->p_filesz);
        uint64_t score = end - start + (segment->p_flags & PF_X ? size : 0);

        if (segment->p_type == PT_LOAD && start < end && score > best) {
            best = score;
            bias = segment->p_vaddr - segment->p_offset;
        }
    }
    return bias;
}

bool elf_file_has_code_in(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    ARRAY_EACH (segment, &file->segments)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            segment->p_offset < offset + size && offset < segment->p_offset + segment->p_filesz)
            return true;
    return false;
}
