#include "agent/elf/plt.h"

#include "common/text.h"

#if defined(__x86_64__)

#define RELOCATION_BY_RESOLVER R_X86_64_IRELATIVE

/* The slot that the stub around `depth` jumps through, or 0. */
static uint64_t find_slot(struct elf_file *file, const GElf_Shdr *stubs, uint64_t depth)
{
    struct cursor first = elf_file_code(file, stubs->sh_addr + 6, 2);
    /* Stubs that are never bound lazily are half the size: a jump and two bytes of padding. */
    size_t stub_size = cursor_u16(&first) == 0x9066 ? 8 : 16;
    uint64_t start = stubs->sh_addr + depth / stub_size * stub_size;
    struct cursor stub = elf_file_code(file, start, stub_size);

    if (cursor_u32(&stub) != 0xfa1e0ff3) /* endbr64 */
        cursor_seek(&stub, 0);
    if (cursor_u8(&stub) != 0xf2 && !stub.failed) /* bnd */
        cursor_seek(&stub, stub.at - 1);
    if (cursor_u16(&stub) != 0x25ff) /* jmp *slot(%rip) */
        return 0;

    int32_t distance = cursor_u32(&stub);

    return stub.failed ? 0 : start + stub.at + distance;
}

#else

#define RELOCATION_BY_RESOLVER R_AARCH64_IRELATIVE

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

static bool find_relocation(struct elf_file *file, const char *section_name, uint64_t slot,
                            struct plt_target *target)
{
    const struct elf_section *section = elf_file_section(file, section_name);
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

bool plt_find_target(struct elf_file *file, uint64_t address, struct plt_target *target)
{
    const GElf_Shdr *stubs = stubs_around(file, address);
    uint64_t slot =
        stubs && elf_file_is_native(file) ? find_slot(file, stubs, address - stubs->sh_addr) : 0;

    *target = (struct plt_target){0};
    if (slot && !find_relocation(file, ".rela.plt", slot, target))
        find_relocation(file, ".rela.dyn", slot, target);
    return stubs;
}
