/*
 * libdw's own look-ups need .debug_aranges, which clang leaves out, and walk a whole unit for each
 * address. So units and functions are indexed here, each when it is first needed.
 */
#include "report/symbolize/dwarf_reader.h"

#include "common/array.h"
#include "common/map.h"
#include "common/text.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>

#define NESTING_LIMIT 256
#define SYMBOL_LIMIT (8 * 1000 * 1000)

struct extent {
    uint64_t start, end;
    union {
        const char *symbol;
        Dwarf_Die entry; /* of a unit or a function */
    };
};

typedef ARRAY(struct extent) extent_list;

struct dwarf_reader {
    Elf *elf;
    const void *build_id;
    size_t build_id_size;
    Elf_Scn *symbol_table;
    bool has_dwarf;
    struct cursor supplement_link;
    struct dwarf_reader *supplement;

    bool has_read_symbols, has_read_units;
    Dwarf *dwarf;
    extent_list symbols, units;
    struct map functions; /* an extent_list for each unit, by the address of its entry */
    char *paths[INLINE_DEPTH_LIMIT];
};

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

        Elf_Data *link = text_equal(name, ".gnu_debugaltlink") ? elf_getdata(section, NULL) : NULL;

        if (link && link->d_buf)
            reader->supplement_link = cursor_over(link->d_buf, link->d_size);
    }
}

struct dwarf_reader *dwarf_reader_new(int fd)
{
    AUTO(dwarf_reader) struct dwarf_reader *reader = NEW(struct dwarf_reader);

    elf_version(EV_CURRENT);
    reader->elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
    if (elf_kind(reader->elf) != ELF_K_ELF || elf_cntl(reader->elf, ELF_C_FDDONE) != 0)
        return NULL;

    ssize_t size = dwelf_elf_gnu_build_id(reader->elf, &reader->build_id);

    if (size <= 0)
        return NULL;
    reader->build_id_size = size;
    find_sections(reader);
    return TAKE(reader);
}

void dwarf_reader_free(struct dwarf_reader *reader)
{
    if (!reader)
        return;
    MAP_EACH (unit, &reader->functions) {
        ARRAY_RELEASE((extent_list *)unit->value);
        free(unit->value);
    }
    TABLE_EACH (path, reader->paths)
        free(*path);
    map_release(&reader->functions);
    ARRAY_RELEASE(&reader->symbols);
    ARRAY_RELEASE(&reader->units);
    dwarf_end(reader->dwarf);
    elf_end(reader->elf);
    free(reader);
}

const uint8_t *dwarf_reader_build_id(const struct dwarf_reader *reader, size_t *size)
{
    *size = reader->build_id_size;
    return reader->build_id;
}

enum source_worth dwarf_reader_worth(const struct dwarf_reader *reader)
{
    return reader->has_dwarf ? WORTH_LINES : reader->symbol_table ? WORTH_NAMES : WORTH_NOTHING;
}

struct cursor dwarf_reader_supplement_link(const struct dwarf_reader *reader)
{
    return reader->supplement_link;
}

void dwarf_reader_attach(struct dwarf_reader *reader, struct dwarf_reader *supplement)
{
    reader->supplement = supplement;
}

static int by_start(const void *one, const void *other)
{
    const struct extent *a = one, *b = other;

    return COMPARE(a->start, b->start) ?: COMPARE(a->end, b->end);
}

static struct extent *extent_at(const extent_list *extents, uint64_t address)
{
    size_t after = 0;

    for (size_t end = extents->count; after < end;) {
        size_t middle = after + (end - after) / 2;

        if (extents->items[middle].start <= address)
            after = middle + 1;
        else
            end = middle;
    }
    return after && address < extents->items[after - 1].end ? &extents->items[after - 1] : NULL;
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
    ARRAY_SORT(&reader->symbols, by_start);
}

const char *dwarf_reader_name(struct dwarf_reader *reader, uint64_t address)
{
    if (!reader->has_read_symbols)
        read_symbols(reader);

    const struct extent *extent = extent_at(&reader->symbols, address);

    return extent ? extent->symbol : NULL;
}

static void add_extents(extent_list *extents, Dwarf_Die *entry)
{
    Dwarf_Addr base, start, end;

    /* Code that the linker dropped is left at address 0, where it would cover other code. */
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        if (start && start < end)
            ARRAY_PUSH(extents, (struct extent){start, end, .entry = *entry});
}

static void read_units(struct dwarf_reader *reader)
{
    Dwarf_Die entry;

    reader->has_read_units = true;
    reader->dwarf = reader->has_dwarf ? dwarf_begin_elf(reader->elf, DWARF_C_READ, NULL) : NULL;
    if (reader->dwarf && reader->supplement) {
        struct dwarf_reader *supplement = reader->supplement;

        supplement->dwarf =
            supplement->dwarf ?: dwarf_begin_elf(supplement->elf, DWARF_C_READ, NULL);
        dwarf_setalt(reader->dwarf, supplement->dwarf);
    }
    for (Dwarf_CU *unit = NULL;
         dwarf_get_units(reader->dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0;)
        if (entry.addr)
            add_extents(&reader->units, &entry);
    ARRAY_SORT(&reader->units, by_start);
}

/* Functions lie inside namespaces and types, and a lambda lies inside another function. */
static void index_functions(extent_list *functions, const Dwarf_Die *unit)
{
    Dwarf_Die path[NESTING_LIMIT] = {*unit};

    for (size_t depth = 0;;) {
        int tag = dwarf_tag(&path[depth]);

        if (tag == DW_TAG_subprogram)
            add_extents(functions, &path[depth]);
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
    ARRAY_SORT(functions, by_start);
}

static const struct extent *function_at(struct dwarf_reader *reader, Dwarf_Die *unit,
                                        uint64_t address)
{
    extent_list *functions = map_get(&reader->functions, (uintptr_t)unit->addr);

    if (!functions) {
        functions = NEW(extent_list);
        map_put(&reader->functions, (uintptr_t)unit->addr, functions);
        index_functions(functions, unit);
    }
    return extent_at(functions, address);
}

/* Moves `scope` in to the next inlined call that holds the address. */
static bool enter_inlined_call(Dwarf_Die *scope, uint64_t address)
{
    for (int step = dwarf_child(scope, scope); step == 0;) {
        if (dwarf_haspc(scope, address) <= 0)
            step = dwarf_siblingof(scope, scope);
        else if (dwarf_tag(scope) == DW_TAG_inlined_subroutine)
            return true;
        else
            step = dwarf_child(scope, scope);
    }
    return false;
}

static const char *text_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;

    return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

static const char *function_name(Dwarf_Die *entry)
{
    return text_of(entry, DW_AT_linkage_name) ?: text_of(entry, DW_AT_name);
}

static uint32_t start_line_of(Dwarf_Die *entry)
{
    int line;

    return dwarf_decl_line(entry, &line) == 0 ? line : 0;
}

/* As addr2line does, this starts a relative path from the folder that it was compiled in. */
static const char *whole_path(char **holder, Dwarf_Die *unit, const char *path)
{
    const char *folder = text_of(unit, DW_AT_comp_dir);

    if (!path || *path == '/' || !folder || text_starts_with(path, folder))
        return path;
    free(*holder);
    return *holder = text_format("%s/%s", folder, path);
}

size_t dwarf_reader_places(struct dwarf_reader *reader, uint64_t address,
                           struct source_place places[INLINE_DEPTH_LIMIT])
{
    if (!reader->has_read_units)
        read_units(reader);

    struct extent *extent = extent_at(&reader->units, address);
    Dwarf_Files *files = NULL;
    size_t last = 0;
    int line = 0;

    places[0] = (struct source_place){0};
    if (!extent || dwarf_getsrcfiles(&extent->entry, &files, NULL) != 0)
        return 1;

    Dwarf_Die *unit = &extent->entry;
    const struct extent *function = function_at(reader, unit, address);
    Dwarf_Die scope = function ? function->entry : *unit;
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);

    places[0].start_line = function ? start_line_of(&scope) : 0;
    while (function && last + 1 < INLINE_DEPTH_LIMIT && enter_inlined_call(&scope, address)) {
        const char *file = dwarf_filesrc(files, number_of(&scope, DW_AT_call_file), NULL, NULL);

        places[last].file = whole_path(&reader->paths[last], unit, file);
        places[last].line = (uint32_t)number_of(&scope, DW_AT_call_line);
        places[++last] = (struct source_place){.function = function_name(&scope),
                                               .start_line = start_line_of(&scope)};
    }
    dwarf_lineno(row, &line);
    places[last].file = whole_path(&reader->paths[last], unit, dwarf_linesrc(row, NULL, NULL));
    places[last].line = line;
    return last + 1;
}
