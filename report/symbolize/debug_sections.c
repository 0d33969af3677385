#include "report/symbolize/debug_sections.h"

#include "agent/elf/compressed_section.h"
#include "common/memory.h"
#include "common/text.h"

#include <dwarf.h>
#include <stdio.h>

#define SECTION_LIMIT (4096 * MIB)
#define ORIGIN_LIMIT 16
#define NAME_SIZE 24

static const char *const names[DEBUG_SECTIONS] = {
    [DEBUG_INFO] = "info",         [DEBUG_ABBREV] = "abbrev", [DEBUG_LINE] = "line",
    [DEBUG_LINE_STR] = "line_str", [DEBUG_STR] = "str",       [DEBUG_STR_OFFSETS] = "str_offsets",
    [DEBUG_ADDR] = "addr",         [DEBUG_RANGES] = "ranges", [DEBUG_RNGLISTS] = "rnglists",
    [DEBUG_CU_INDEX] = "cu_index",
};

struct made_up_file {
    Elf64_Ehdr header;
    Elf64_Shdr sections[2 + DEBUG_CU_INDEX]; /* after the null section, and that of the names */
    char names[1 + DEBUG_CU_INDEX][NAME_SIZE];
};

Elf *debug_elf_open(int fd)
{
    elf_version(EV_CURRENT);

    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);

    if (elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDDONE) == 0)
        return elf;
    elf_end(elf);
    return NULL;
}

/* DEBUG_SECTIONS for any other. An older form of compression names a section .zdebug_... */
static enum debug_section section_named(const char *name, const char *suffix)
{
    const char *rest = text_starts_with(name, ".debug_") || text_starts_with(name, ".zdebug_")
                           ? strchr(name, '_') + 1
                           : "";
    enum debug_section which = 0;

    while (which < DEBUG_SECTIONS &&
           !(text_starts_with(rest, names[which]) &&
             text_equal(rest + strlen(names[which]), which == DEBUG_CU_INDEX ? "" : suffix)))
        which++;
    return which;
}

/* Where units of types have sections of their own, the compilation unit's is the last. */
bool debug_sections_read(struct debug_sections *sections, Elf *elf, const char *suffix)
{
    Elf_Scn *found[DEBUG_SECTIONS + 1] = {0};
    size_t strings = 0;
    bool is_whole = true;
    GElf_Shdr header;

    elf_getshdrstrndx(elf, &strings);
    for (Elf_Scn *section = NULL;
         (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, strings, header.sh_name) ?: "";
        enum debug_section which = section_named(name, suffix);

        if (which == DEBUG_SECTIONS || header.sh_type == SHT_NOBITS || !header.sh_size)
            continue;
        found[which] = section;
        if (name[1] == 'z')
            is_whole &= elf_compress_gnu(section, 0, 0) >= 0;
    }
    for (size_t i = 0; i < DEBUG_SECTIONS; i++) {
        Elf_Data *data =
            compressed_section_data(elf, found[i], SECTION_LIMIT, &sections->unpacked[i]);

        is_whole &= data || !found[i];
        if (data)
            sections->bytes[i] = cursor_over(data->d_buf, data->d_size);
    }
    return is_whole;
}

void debug_sections_release(struct debug_sections *sections)
{
    TABLE_EACH (memory, sections->unpacked)
        free(*memory);
}

static struct made_up_file *make_up_file(void)
{
    struct made_up_file *file = NEW(struct made_up_file);

    file->header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_version = EV_CURRENT,
        .e_shoff = offsetof(struct made_up_file, sections),
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = LENGTH(file->sections),
        .e_shstrndx = 1,
    };
    file->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                     .sh_offset = offsetof(struct made_up_file, names),
                                     .sh_size = sizeof(file->names)};
    for (size_t i = 0; i < DEBUG_CU_INDEX; i++) {
        snprintf(file->names[1 + i], NAME_SIZE, ".debug_%s", names[i]);
        file->sections[2 + i] = (Elf64_Shdr){(1 + i) * NAME_SIZE, SHT_PROGBITS, .sh_size = 1};
    }
    return file;
}

static void point_at(Elf_Data *data, struct cursor bytes)
{
    data->d_buf = (void *)bytes.bytes;
    data->d_size = bytes.size;
}

/* The bytes are not copied. Versions of libdw differ in how they ask for them. */
bool dwarf_session_begin(struct dwarf_session *session, const struct cursor bytes[DEBUG_SECTIONS])
{
    session->headers = make_up_file();
    session->elf = must_have(elf_memory(session->headers, sizeof(struct made_up_file)));
    for (size_t i = 0; i < DEBUG_CU_INDEX; i++) {
        Elf_Scn *section = elf_getscn(session->elf, 2 + i);

        point_at(must_have(elf_getdata(section, NULL)), bytes[i]);
        point_at(must_have(elf_rawdata(section, NULL)), bytes[i]);
    }
    session->dwarf = dwarf_begin_elf(session->elf, DWARF_C_READ, NULL);
    return session->dwarf;
}

void dwarf_session_end(struct dwarf_session *session)
{
    dwarf_end(session->dwarf);
    elf_end(session->elf);
    free(session->headers);
    *session = (struct dwarf_session){0};
}

/* dwarf_attr_integrate() would look in the wrong file for DWARF 5's references to a supplement. */
Dwarf_Attribute *dwarf_inherited(Dwarf_Die *entry, unsigned attribute, Dwarf_Attribute *found)
{
    Dwarf_Die origin = *entry;

    for (int step = 0; !dwarf_attr(&origin, attribute, found); step++) {
        if (!dwarf_attr(&origin, DW_AT_abstract_origin, found) &&
            !dwarf_attr(&origin, DW_AT_specification, found))
            return NULL;
        if (found->form == DW_FORM_ref_sup4)
            found->form = DW_FORM_GNU_ref_alt;
        if (step == ORIGIN_LIMIT || !dwarf_formref_die(found, &origin))
            return NULL;
    }
    return found;
}

const char *dwarf_text_of(Dwarf_Die *entry, unsigned attribute)
{
    Dwarf_Attribute found;

    return dwarf_formstring(dwarf_inherited(entry, attribute, &found));
}

uint64_t dwarf_number_of(Dwarf_Die *entry, unsigned attribute)
{
    Dwarf_Attribute found;
    Dwarf_Word number;

    return dwarf_formudata(dwarf_attr(entry, attribute, &found), &number) == 0 ? number : 0;
}
