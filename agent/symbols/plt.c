#include "agent/symbols/plt.h"

#include "common/text.h"

#if defined(__x86_64__)

#define RELOCATION_BY_RESOLVER R_X86_64_IRELATIVE

/* The slot that the stub around `depth` jumps through, or 0. */
static uint64_t find_slot(struct elf_file *file, const GElf_Shdr *stubs, uint64_t depth)
{
    uint8_t code[16];
    size_t size = elf_file_read(file, stubs->sh_addr, code, sizeof(code));
    /* Stubs that are never bound lazily are half the size: a jump and two bytes of padding. */
    size_t stub_size = size >= 8 && code[6] == 0x66 && code[7] == 0x90 ? 8 : 16;
    uint64_t start = stubs->sh_addr + depth / stub_size * stub_size;
    struct cursor stub = cursor_over(code, elf_file_read(file, start, code, stub_size));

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
    uint32_t code[2] = {0};

    if (elf_file_read(file, address, code, 4) && code[0] == 0xd503245f) /* bti c */
        address += 4;
    for (int back = 0; back < 5; back++, address -= 4) {
        if (elf_file_read(file, address, code, sizeof(code)) < sizeof(code) ||
            (code[0] & 0x9f00001f) != 0x90000010 || (code[1] & 0xffc003ff) != 0xf9400211)
            continue;

        int64_t pages = (int32_t)(code[0] << 8) >> 13;

        pages = pages * 4 + (code[0] >> 29 & 3);
        return (address & ~UINT64_C(0xfff)) + pages * 4096 + (code[1] >> 10 & 0xfff) * 8;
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

bool plt_find_target(struct elf_file *file, uint64_t address, struct plt_target *target)
{
    *target = (struct plt_target){0};
    ARRAY_EACH (section, &file->sections) {
        uint64_t depth = address - section->header.sh_addr;

        if (depth >= section->header.sh_size ||
            !(text_starts_with(section->name, ".plt") || text_equal(section->name, ".iplt")))
            continue;

        uint64_t slot = elf_file_is_native(file) ? find_slot(file, &section->header, depth) : 0;

        if (slot && !find_relocation(file, ".rela.plt", slot, target))
            find_relocation(file, ".rela.dyn", slot, target);
        return true;
    }
    return false;
}
