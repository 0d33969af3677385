#include "agent/elf/binary.h"

#include "agent/broker/current_input.h"
#include "agent/elf/debug_file.h"
#include "agent/elf/function_starts.h"
#include "agent/elf/memory_budget.h"
#include "agent/elf/plt.h"
#include "agent/elf/symbol_lookup.h"
#include "agent/elf/symbol_table.h"
#include "common/buffer.h"
#include "common/text.h"

#define MAX_LABEL_REACH (4 * KIB)

/* Each part is made when it is first needed; the flags say that it has been tried. */
struct binary {
    struct image *image; /* until `file` takes it */
    char *path;
    uint32_t view;
    uint64_t key;
    struct buffer name;
    struct budget_item budget;

    struct elf_file *file;
    struct eh_frame *eh_frame;
    struct gopclntab *go;

    bool tried_debug_file, tried_debug_frame, tried_symbols;
    struct elf_file *debug_file;
    struct eh_frame *debug_frame;
    struct symbol_table *symbols[2]; /* .symtab, from wherever it is; and .dynsym */
    struct function_starts starts;
};

static size_t measure(const void *owner)
{
    const struct binary *binary = owner;

    return (binary->file ? image_memory(binary->file->image) : 0) +
           (binary->debug_file ? image_memory(binary->debug_file->image) : 0) +
           eh_frame_memory(binary->eh_frame) + eh_frame_memory(binary->debug_frame) +
           function_starts_memory(&binary->starts) + symbol_table_memory(binary->symbols[0]) +
           symbol_table_memory(binary->symbols[1]);
}

static void unload(void *owner)
{
    struct binary *binary = owner;

    if (!binary->file)
        return;
    TABLE_EACH (table, binary->symbols)
        symbol_table_free(*table);
    eh_frame_free(binary->debug_frame);
    eh_frame_free(binary->eh_frame);
    gopclntab_free(binary->go);
    function_starts_release(&binary->starts);
    elf_file_free(binary->debug_file);
    buffer_release(&binary->name);
    *binary = (struct binary){.image = elf_file_close(binary->file),
                              .path = binary->path,
                              .view = binary->view,
                              .key = binary->key,
                              .budget = binary->budget};
    image_unload(binary->image);
}

static const struct budget_kind binary_budget = {measure, unload, .is_quick_to_read = true};

struct binary *binary_new(struct image *image, const char *path, uint32_t view, uint64_t key)
{
    struct binary *binary = NEW(struct binary);

    binary->image = image;
    binary->path = text_copy(path);
    binary->view = view_retain(view);
    binary->key = key;
    binary->budget = (struct budget_item){.kind = &binary_budget, .owner = binary};
    return binary;
}

void binary_free(struct binary *binary)
{
    if (!binary)
        return;
    unload(binary);
    budget_remove(&binary->budget);
    image_free(binary->image);
    view_release(binary->view);
    free(binary->path);
    free(binary);
}

uint64_t binary_size(const struct binary *binary)
{
    const struct image *image = binary->file ? binary->file->image : binary->image;

    return image ? image_size(image) : 0;
}

struct elf_file *binary_elf(struct binary *binary)
{
    input_begin(binary->key, binary->path);
    budget_use(&binary->budget);
    if (binary->image) {
        binary->file = elf_file_new(TAKE(binary->image));
        if (binary->file) {
            binary->eh_frame = eh_frame_of_eh_frame(binary->file);
            binary->go = gopclntab_new(binary->file);
        }
    }
    return binary->file;
}

/* The file that has what stripping removes: this one, if it was not stripped. */
static struct elf_file *unstripped(struct binary *binary)
{
    if (!binary->tried_debug_file && !elf_file_section_of_type(binary->file, SHT_SYMTAB))
        binary->debug_file = debug_file_find(binary->file, binary->path, binary->view)
                                 ?: debug_file_unpack(binary->file);
    binary->tried_debug_file = true;
    return binary->debug_file ?: binary->file;
}

bool binary_find_frame_entry(struct binary *binary, uint64_t address, struct frame_entry *entry)
{
    if (!binary_elf(binary))
        return false;
    if (eh_frame_find(binary->eh_frame, address, entry))
        return true;
    /* Go's is large, and says no more than its own table. */
    if (!binary->tried_debug_frame && !binary->go) {
        binary->debug_frame = eh_frame_of_debug_frame(binary->file);
        if (!binary->debug_frame && unstripped(binary) != binary->file)
            binary->debug_frame = eh_frame_of_debug_frame(binary->debug_file);
    }
    binary->tried_debug_frame = true;
    return eh_frame_find(binary->debug_frame, address, entry);
}

uint64_t binary_function_start(struct binary *binary, uint64_t address)
{
    struct frame_entry entry;
    struct plt_stub stub;

    if (!binary_elf(binary))
        return address;
    if (plt_find_stub(binary->file, address, &stub))
        return stub.start;
    if (binary_find_frame_entry(binary, address, &entry))
        return entry.code.start;
    return function_starts_find(&binary->starts, binary->file,
                                eh_frame_gap(binary->eh_frame, address), address);
}

bool binary_find_go_function(struct binary *binary, uint64_t address, struct go_function *function)
{
    return binary_elf(binary) && gopclntab_find(binary->go, address, function);
}

static const char *find_function(struct binary *binary, uint64_t address)
{
    if (!binary->tried_symbols && !budget_is_thrashing(&binary->budget, binary->path)) {
        binary->symbols[0] = symbol_table_new(unstripped(binary), SHT_SYMTAB);
        binary->symbols[1] = symbol_table_new(binary->file, SHT_DYNSYM);
        binary->tried_symbols = true;
    }
    return symbol_table_function(binary->symbols[0], address)
               ?: symbol_table_function(binary->symbols[1], address);
}

/*
 * A label has no end. It is believed inside the unwind range that it starts; or, with no range, in
 * a .symtab, where the next function would have had a symbol of its own.
 */
static const char *find_label(struct binary *binary, uint64_t address)
{
    struct frame_entry entry, label_entry;
    bool has_range = binary_find_frame_entry(binary, address, &entry);

    TABLE_EACH (table, binary->symbols) {
        uint64_t start;
        const char *label = symbol_table_label(*table, address, &start);

        if (!label)
            continue;
        if (has_range ? range_holds(entry.code, start)
                      : table == binary->symbols && address - start < MAX_LABEL_REACH &&
                            !binary_find_frame_entry(binary, start, &label_entry))
            return label;
    }
    return NULL;
}

/* Without the version that .symtab appends, as in memcpy@@GLIBC_2.14. */
static const char *spell(struct binary *binary, const char *symbol, const char *suffix)
{
    if (!symbol || !symbol[0] || symbol[0] == '@')
        return NULL;
    if (!suffix[0] && !strchr(symbol, '@'))
        return symbol;
    binary->name.size = 0;
    buffer_printf(&binary->name, "%.*s%s", (int)strcspn(symbol, "@"), symbol, suffix);
    return buffer_text(&binary->name);
}

const char *binary_name(struct binary *binary, uint64_t address)
{
    struct go_function function;
    struct plt_target stub;

    if (!binary_elf(binary))
        return NULL;
    if (gopclntab_find(binary->go, address, &function))
        return function.name;
    if (plt_find_target(binary->file, address, &stub))
        return spell(binary, stub.resolver ? find_function(binary, stub.resolver) : stub.name,
                     "@plt");
    return spell(binary, find_function(binary, address) ?: find_label(binary, address), "");
}

const char *binary_variable(struct binary *binary, uint64_t address, uint64_t *start)
{
    if (!binary_elf(binary))
        return NULL;
    return spell(binary,
                 symbol_lookup_variable(unstripped(binary), SHT_SYMTAB, address, start)
                     ?: symbol_lookup_variable(binary->file, SHT_DYNSYM, address, start),
                 "");
}

bool binary_has_all_names(struct binary *binary)
{
    return binary_elf(binary) &&
           (binary->go || elf_file_section_of_type(unstripped(binary), SHT_SYMTAB));
}

bool binary_has_frames(struct binary *binary)
{
    return binary_elf(binary) &&
           (binary->eh_frame || binary->go || elf_file_section(unstripped(binary), ".debug_frame"));
}
