#include "agent/elf/plt.h"

#include "common/text.h"

#if defined(__x86_64__)

#define RELOCATION_BY_RESOLVER R_X86_64_IRELATIVE

#define STUB_SIZE 16
#define PUSH_FROM_MEMORY 0x35ff

/* Stubs that are never bound lazily are half the size: a jump and two bytes of padding. */
static size_t stub_size(struct elf_file *file, const GElf_Shdr *stubs)
{
    struct cursor first = elf_file_code(file, stubs->sh_addr, 8);
    uint64_t code = cursor_u64(&first);
    uint16_t padding = code >> 48;

    return (uint16_t)code == 0x25ff && (padding == 0x9066 || padding == 0xcccc) ? 8 : STUB_SIZE;
}

/* Each linker has its own stubs, and its own for each protection, but all go through the slot. */
static uint64_t find_slot_in(struct elf_file *file, uint64_t start, size_t size)
{
    static const struct {
        const char *bytes;
        size_t size;
    } uses[] = {{"\xff\x25", 2}, {"\x4c\x8b\x1d", 3}}; /* jmp *slot(%rip); mov slot(%rip), %r11 */
    struct cursor stub = elf_file_code(file, start, size);

    for (size_t at = 0; at < stub.size; at++) {
        TABLE_EACH (use, uses) {
            struct cursor rest = cursor_over(stub.bytes + at, stub.size - at);
            const void *opcode = cursor_take(&rest, use->size);
            int32_t distance = (int32_t)cursor_u32(&rest);

            if (!rest.failed && memcmp(opcode, use->bytes, use->size) == 0)
                return start + at + rest.at + distance;
        }
    }
    return 0;
}

/* The slot that the stub around `depth` jumps through, or 0. */
static uint64_t find_slot(struct elf_file *file, const GElf_Shdr *stubs, uint64_t depth)
{
    size_t size = stub_size(file, stubs);

    return find_slot_in(file, stubs->sh_addr + depth / size * size, size);
}

/* For lazy binding, a stub pushes its number and jumps to the first, which pushes one word more. */
static struct plt_stub stub_at(struct elf_file *file, const GElf_Shdr *stubs, uint64_t depth)
{
    uint64_t start = stubs->sh_addr + depth / STUB_SIZE * STUB_SIZE;
    struct cursor code = elf_file_code(file, start, 2);

    return (struct plt_stub){start, cursor_u16(&code) == PUSH_FROM_MEMORY ? 8 : 0};
}

#else

#define RELOCATION_BY_RESOLVER R_AARCH64_IRELATIVE
#define FIRST_STUB_SIZE 32

/* A stub is "adrp x16; ldr x17, [x16, ...]; add; br x17", with up to two more for protection. */
static uint64_t find_slot(struct elf_file *file, const GElf_Shdr *stubs, uint64_t depth)
{
    uint64_t address = (stubs->sh_addr + depth) & ~UINT64_C(3);
    struct cursor first = elf_file_code(file, address, 4);

    if (cursor_u32(&first) == 0xd503245f) /* bti c */
        address += 4;
    for (int back = 0; back < 5; back++, address -= 4) {
        struct cursor code = elf_file_code(file, address, 8);
        uint32_t page = cursor_u32(&code), load = cursor_u32(&code);
        int64_t pages = (int64_t)((int32_t)(page << 8) >> 13) * 4 + (page >> 29 & 3);

        if ((page & 0x9f00001f) == 0x90000010 && (load & 0xffc003ff) == 0xf9400211)
            return (address & ~UINT64_C(0xfff)) + pages * 4096 + 8UL * (load >> 10 & 0xfff);
    }
    return 0;
}

/* Only the first, for lazy binding, uses the stack. */
static struct plt_stub stub_at(struct elf_file *file UNUSED, const GElf_Shdr *stubs, uint64_t depth)
{
    return (struct plt_stub){stubs->sh_addr + (depth < FIRST_STUB_SIZE ? 0 : depth), 0};
}

#endif

static const char *symbol_name(struct elf_file *file, const struct elf_section *symbols,
                               uint64_t number)
{
    Elf64_Sym symbol;

    if (!symbols || !image_read(file->image, symbols->header.sh_offset + number * sizeof(symbol),
                                &symbol, sizeof(symbol)))
        return NULL;
    return elf_file_string(file, elf_file_section_number(file, symbols->header.sh_link),
                           symbol.st_name);
}

static bool find_relocation(struct elf_file *file, const struct elf_section *section, uint64_t slot,
                            struct plt_target *target)
{
    struct cursor relocations = elf_file_load(file, section);
    bool is_found = false;

    while (cursor_left(&relocations) >= sizeof(Elf64_Rela) && !is_found) {
        uint64_t offset = cursor_u64(&relocations), info = cursor_u64(&relocations);
        uint64_t addend = cursor_u64(&relocations);

        is_found = offset == slot;
        if (is_found && ELF64_R_TYPE(info) == RELOCATION_BY_RESOLVER)
            target->resolver = addend;
        else if (is_found)
            target->name = symbol_name(file, elf_file_section_number(file, section->header.sh_link),
                                       ELF64_R_SYM(info));
    }
    if (relocations.size > 256 * KIB)
        image_forget(file->image, section->header.sh_offset, section->header.sh_size);
    return is_found;
}

static const GElf_Shdr *stubs_around(const struct elf_file *file, uint64_t address)
{
    ARRAY_EACH (section, &file->sections)
        if (address - section->header.sh_addr < section->header.sh_size &&
            (text_starts_with(section->name, ".plt") || text_equal(section->name, ".iplt")))
            return &section->header;
    return NULL;
}

bool plt_holds(const struct elf_file *file, uint64_t address)
{
    return stubs_around(file, address);
}

bool plt_find_stub(struct elf_file *file, uint64_t address, struct plt_stub *stub)
{
    const GElf_Shdr *stubs = stubs_around(file, address);

    *stub = stubs ? stub_at(file, stubs, address - stubs->sh_addr) : (struct plt_stub){0};
    return stubs;
}

bool plt_find_target(struct elf_file *file, uint64_t address, struct plt_target *target)
{
    static const char *const tables[] = {".rela.plt", ".rela.iplt", ".rela.dyn"};
    const GElf_Shdr *stubs = stubs_around(file, address);
    uint64_t slot =
        stubs && elf_file_is_native(file) ? find_slot(file, stubs, address - stubs->sh_addr) : 0;

    *target = (struct plt_target){0};
    TABLE_EACH (name, tables)
        if (slot && find_relocation(file, elf_file_section(file, *name), slot, target))
            break;
    return stubs;
}
