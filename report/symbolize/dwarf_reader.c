/*
 * libdw's own look-ups need .debug_aranges, which clang leaves out, and walk a whole unit for each
 * address. So units and functions are indexed here, each when it is first needed.
 */
#include "report/symbolize/dwarf_reader.h"

#include "common/array.h"
#include "common/map.h"
#include "common/text.h"
#include "report/symbolize/extents.h"
#include "report/symbolize/line_checksums.h"
#include "report/symbolize/split_dwarf.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>

#define NESTING_LIMIT 256
#define SYMBOL_LIMIT (8 * 1000 * 1000)

struct unit {
    extent_list functions;
    struct dwarf_session split; /* where those are, if the unit itself is a skeleton */
    uint64_t base;              /* of their ranges, which libdw then does not know */
    bool is_indexed, was_missed;
};

struct dwarf_reader {
    Elf *elf;
    struct cursor build_id;
    Elf_Scn *symbol_table;
    bool has_dwarf;
    struct cursor debug_link;
    struct supplement_link supplement_link;
    struct dwarf_reader *supplement;

    bool has_read_symbols, has_read_units, is_damaged;
    struct debug_sections sections;
    struct dwarf_session session;
    extent_list symbols, units;
    struct map used_units; /* by the address of the entry */
    ARRAY(struct split_file *) split_files;
    struct split_file *package; /* one of those, or NULL */
    char *paths[INLINE_DEPTH_LIMIT];
};

/* A path, and then the supplement's build ID. */
static void read_gnu_link(struct dwarf_reader *reader, struct cursor link)
{
    reader->supplement_link.path = cursor_string(&link);
    reader->supplement_link.build_id = cursor_slice(&link, cursor_left(&link));
}

/* In DWARF 5's form, both files have the section, and a checksum in it serves as the build ID. */
static void read_standard_link(struct dwarf_reader *reader, struct cursor link)
{
    uint16_t version = cursor_u16(&link);
    bool is_supplement = cursor_u8(&link);
    const char *path = cursor_string(&link);
    struct cursor checksum = cursor_slice(&link, cursor_uleb(&link));

    if (version == 5 && is_supplement)
        reader->build_id = checksum;
    else if (version == 5)
        reader->supplement_link = (struct supplement_link){path, checksum};
}

static struct cursor contents_of(Elf_Scn *section)
{
    Elf_Data *data = elf_getdata(section, NULL);

    return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : (struct cursor){0};
}

static void find_sections(struct dwarf_reader *reader)
{
    size_t names;
    GElf_Shdr header;

    if (elf_getshdrstrndx(reader->elf, &names) != 0)
        return;
    for (Elf_Scn *section = NULL;
         (section = elf_nextscn(reader->elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(reader->elf, names, header.sh_name) ?: "";

        if (header.sh_type == SHT_SYMTAB)
            reader->symbol_table = section;
        reader->has_dwarf |= header.sh_type != SHT_NOBITS && text_ends_with(name, "debug_line");
        if (text_equal(name, ".gnu_debuglink"))
            reader->debug_link = contents_of(section);
        if (text_equal(name, ".gnu_debugaltlink"))
            read_gnu_link(reader, contents_of(section));
        if (text_equal(name, ".debug_sup"))
            read_standard_link(reader, contents_of(section));
    }
}

struct dwarf_reader *dwarf_reader_new(int fd)
{
    AUTO(dwarf_reader) struct dwarf_reader *reader = NEW(struct dwarf_reader);
    const void *build_id;

    reader->elf = debug_elf_open(fd);
    if (!reader->elf)
        return NULL;

    ssize_t size = dwelf_elf_gnu_build_id(reader->elf, &build_id);

    if (size > 0)
        reader->build_id = cursor_over(build_id, size);
    find_sections(reader);
    return reader->build_id.size ? TAKE(reader) : NULL;
}

void dwarf_reader_free(struct dwarf_reader *reader)
{
    if (!reader)
        return;
    MAP_EACH (slot, &reader->used_units) {
        struct unit *unit = slot->value;

        ARRAY_RELEASE(&unit->functions);
        dwarf_session_end(&unit->split);
        free(unit);
    }
    ARRAY_EACH (file, &reader->split_files)
        split_file_free(*file);
    TABLE_EACH (path, reader->paths)
        free(*path);
    map_release(&reader->used_units);
    ARRAY_RELEASE(&reader->split_files);
    ARRAY_RELEASE(&reader->symbols);
    ARRAY_RELEASE(&reader->units);
    dwarf_session_end(&reader->session);
    debug_sections_release(&reader->sections);
    elf_end(reader->elf);
    free(reader);
}

struct cursor dwarf_reader_build_id(const struct dwarf_reader *reader)
{
    return reader->build_id;
}

enum source_worth dwarf_reader_worth(const struct dwarf_reader *reader)
{
    return reader->has_dwarf ? WORTH_LINES : reader->symbol_table ? WORTH_NAMES : WORTH_NOTHING;
}

const char *dwarf_reader_debug_link(const struct dwarf_reader *reader)
{
    struct cursor link = reader->debug_link;

    return cursor_string(&link);
}

struct supplement_link dwarf_reader_supplement_link(const struct dwarf_reader *reader)
{
    return reader->supplement_link;
}

void dwarf_reader_attach(struct dwarf_reader *reader, struct dwarf_reader *supplement)
{
    reader->supplement = supplement;
}

static void read_symbols(struct dwarf_reader *reader)
{
    Elf_Data *data = elf_getdata(reader->symbol_table, NULL);
    GElf_Shdr header;
    GElf_Sym symbol;

    reader->has_read_symbols = true;
    if (!data || !gelf_getshdr(reader->symbol_table, &header))
        return;
    for (int i = 0; i < SYMBOL_LIMIT && gelf_getsym(data, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        const char *name = elf_strptr(reader->elf, header.sh_link, symbol.st_name);

        if ((type == STT_FUNC || type == STT_GNU_IFUNC) && symbol.st_size && name && *name)
            ARRAY_PUSH(&reader->symbols,
                       (struct extent){symbol.st_value, symbol.st_value + symbol.st_size, {name}});
    }
    extents_sort(&reader->symbols);
}

const char *dwarf_reader_name(struct dwarf_reader *reader, uint64_t address)
{
    if (!reader->has_read_symbols)
        read_symbols(reader);

    const struct extent *extent = extents_find(&reader->symbols, address);

    return extent ? extent->symbol : NULL;
}

static Dwarf *dwarf_of(struct dwarf_reader *reader)
{
    if (!reader->session.elf) {
        reader->is_damaged = !debug_sections_read(&reader->sections, reader->elf, "");
        /* A supplement may hold nothing but strings, and libdw wants units or lines. */
        if (!reader->has_dwarf)
            reader->sections.bytes[DEBUG_LINE] = reader->sections.bytes[DEBUG_STR];
        reader->is_damaged |= !dwarf_session_begin(&reader->session, reader->sections.bytes);
    }
    return reader->session.dwarf;
}

static void read_units(struct dwarf_reader *reader)
{
    Dwarf *dwarf = reader->has_dwarf ? dwarf_of(reader) : NULL;
    Dwarf_Die entry;

    reader->has_read_units = true;
    if (dwarf && reader->supplement)
        dwarf_setalt(dwarf, dwarf_of(reader->supplement));
    for (Dwarf_CU *unit = NULL; dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0;)
        if (entry.addr)
            extents_add(&reader->units, &entry, 0);
    extents_sort(&reader->units);
}

/* Functions lie inside namespaces and types, and a lambda lies inside another function. */
static void index_functions(struct unit *unit, const Dwarf_Die *entry)
{
    Dwarf_Die path[NESTING_LIMIT] = {*entry};

    for (size_t depth = 0;;) {
        int tag = dwarf_tag(&path[depth]);

        if (tag == DW_TAG_subprogram)
            extents_add(&unit->functions, &path[depth], unit->base);
        if (tag != DW_TAG_inlined_subroutine && depth + 1 < NESTING_LIMIT &&
            dwarf_child(&path[depth], &path[depth + 1]) == 0) {
            depth++;
            continue;
        }
        while (depth && dwarf_siblingof(&path[depth], &path[depth]) != 0)
            depth--;
        if (!depth)
            break;
    }
    extents_sort(&unit->functions);
    unit->is_indexed = true;
}

/* NULL if no unit holds the address. */
static struct unit *unit_at(struct dwarf_reader *reader, uint64_t address, Dwarf_Die **entry)
{
    if (!reader->has_read_units)
        read_units(reader);

    struct extent *extent = extents_find(&reader->units, address);

    if (!extent)
        return NULL;
    *entry = &extent->entry;
    if (!map_get(&reader->used_units, (uintptr_t)extent->entry.addr))
        map_put(&reader->used_units, (uintptr_t)extent->entry.addr, NEW(struct unit));
    return map_get(&reader->used_units, (uintptr_t)extent->entry.addr);
}

static bool complete(struct dwarf_reader *reader, struct unit *unit, Dwarf_Die *skeleton,
                     const struct split_file *file)
{
    Dwarf_Die rest;

    if (!file || !split_file_find_unit(file, skeleton, &reader->sections, &unit->split, &rest))
        return false;
    dwarf_lowpc(skeleton, &unit->base);
    index_functions(unit, &rest);
    return true;
}

bool dwarf_reader_lacks_split(struct dwarf_reader *reader, uint64_t address, const char **name,
                              const char **folder)
{
    Dwarf_Die *entry;
    struct unit *unit = unit_at(reader, address, &entry);

    if (!unit || unit->is_indexed || unit->was_missed || !(*name = skeleton_file_name(entry)) ||
        complete(reader, unit, entry, reader->package))
        return false;
    *folder = dwarf_text_of(entry, DW_AT_comp_dir);
    return unit->was_missed = true;
}

bool dwarf_reader_add_split(struct dwarf_reader *reader, uint64_t address, int fd)
{
    AUTO(split_file) struct split_file *file = split_file_new(fd);
    Dwarf_Die *entry;
    struct unit *unit = unit_at(reader, address, &entry);

    if (!unit || unit->is_indexed || !complete(reader, unit, entry, file))
        return false;
    if (split_file_is_package(file))
        reader->package = file;
    ARRAY_PUSH(&reader->split_files, TAKE(file));
    return true;
}

bool dwarf_reader_is_damaged(const struct dwarf_reader *reader)
{
    return reader->is_damaged;
}

/* Moves `scope` in to the next inlined call that holds the address. */
static bool enter_inlined_call(Dwarf_Die *scope, uint64_t base, uint64_t address)
{
    for (int step = dwarf_child(scope, scope); step == 0;) {
        if (!entry_holds(scope, base, address))
            step = dwarf_siblingof(scope, scope);
        else if (dwarf_tag(scope) == DW_TAG_inlined_subroutine)
            return true;
        else
            step = dwarf_child(scope, scope);
    }
    return false;
}

static const char *function_name(Dwarf_Die *entry)
{
    return dwarf_text_of(entry, DW_AT_linkage_name) ?: dwarf_text_of(entry, DW_AT_name);
}

static uint32_t start_line_of(Dwarf_Die *entry)
{
    Dwarf_Attribute found;
    Dwarf_Word line;

    return dwarf_formudata(dwarf_inherited(entry, DW_AT_decl_line, &found), &line) == 0 ? line : 0;
}

/* As addr2line does, this starts a relative path from the folder that it was compiled in. */
static const char *whole_path(char **holder, Dwarf_Die *unit, const char *path)
{
    const char *folder = dwarf_text_of(unit, DW_AT_comp_dir);

    if (!path || *path == '/' || !folder || text_starts_with(path, folder))
        return path;
    free(*holder);
    return *holder = text_format("%s/%s", folder, path);
}

size_t dwarf_reader_places(struct dwarf_reader *reader, uint64_t address,
                           struct source_place places[INLINE_DEPTH_LIMIT])
{
    Dwarf_Die *entry;
    struct unit *unit = unit_at(reader, address, &entry);
    Dwarf_Files *files = NULL;
    size_t last = 0;
    int line = 0;

    places[0] = (struct source_place){0};
    if (!unit || dwarf_getsrcfiles(entry, &files, NULL) != 0)
        return 1;
    if (!unit->is_indexed)
        index_functions(unit, entry);

    const struct extent *function = extents_find(&unit->functions, address);
    Dwarf_Die scope = function ? function->entry : *entry;
    Dwarf_Line *row = dwarf_getsrc_die(entry, address);

    places[0].start_line = function ? start_line_of(&scope) : 0;
    while (function && last + 1 < INLINE_DEPTH_LIMIT &&
           enter_inlined_call(&scope, unit->base, address)) {
        const char *file =
            dwarf_filesrc(files, dwarf_number_of(&scope, DW_AT_call_file), NULL, NULL);

        places[last].file = whole_path(&reader->paths[last], entry, file);
        places[last].line = (uint32_t)dwarf_number_of(&scope, DW_AT_call_line);
        places[++last] = (struct source_place){.function = function_name(&scope),
                                               .start_line = start_line_of(&scope)};
    }
    dwarf_lineno(row, &line);
    places[last].file = whole_path(&reader->paths[last], entry, dwarf_linesrc(row, NULL, NULL));
    places[last].line = line;
    return last + 1;
}

void dwarf_reader_checksums(struct dwarf_reader *reader, uint64_t address, struct buffer *sums)
{
    Dwarf_Die *entry;

    if (unit_at(reader, address, &entry) && dwarf_hasattr(entry, DW_AT_stmt_list))
        line_checksums_read(reader->sections.bytes[DEBUG_LINE],
                            dwarf_number_of(entry, DW_AT_stmt_list), sums);
}
