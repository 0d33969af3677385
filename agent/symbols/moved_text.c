#include "agent/symbols/moved_text.h"

#include "agent/symbols/process_memory.h"
#include "common/file.h"
#include "common/text.h"

#include <unistd.h>

#define COMPARED_SIZE 256
#define COMPARED_PARTS 4
#define MAX_FILE_MAPPINGS (64 * KIB)

struct search {
    struct module_cache *cache;
    struct process_view *process;
    const struct range *copies; /* in order */
    size_t copy_count;
    moved_text_list *found;

    ARRAY(struct mapping) files; /* each owns its path */
    struct process_memory memory;
};

static void search_auto(struct search *search)
{
    ARRAY_EACH (file, &search->files)
        free((char *)file->path);
    ARRAY_RELEASE(&search->files);
    descriptor_auto(&search->memory.fd);
}

/* A copy of a file's first segment begins like an ELF file. */
bool moved_text_may_be_in(const struct module *module)
{
    if (!module || !module->is_deleted)
        return !module;
    return !module_elf(module) || !elf_file_section(module_elf(module), ".text");
}

static bool is_copy(const struct search *search, uint64_t address)
{
    size_t started =
        count_started_by(search->copies, search->copy_count, sizeof(struct range), address);

    return started && address < search->copies[started - 1].end;
}

static bool add_file(void *context, const struct mapping *mapping)
{
    struct search *search = context;
    struct mapping kept = *mapping;

    if (mapping->inode && !is_copy(search, mapping->start)) {
        kept.path = text_copy(mapping->path);
        ARRAY_PUSH(&search->files, kept);
    }
    return search->files.count < MAX_FILE_MAPPINGS;
}

/* Breakpoints and patches change a few bytes, so most of the parts that are tried must agree. */
static bool has_same_code(struct search *search, struct elf_file *file, struct moved_text text)
{
    uint64_t step = (text.range.end - text.range.start) / COMPARED_PARTS;
    int agreeing = 0;

    for (int part = 0; part < COMPARED_PARTS; part++) {
        uint64_t address = text.range.start + part * step;
        struct cursor code =
            elf_file_code(file, address - text.bias, MIN(COMPARED_SIZE, text.range.end - address));
        uint8_t loaded[COMPARED_SIZE];

        agreeing += code.size &&
                    process_memory_read(&search->memory, address, loaded, code.size) == code.size &&
                    memcmp(loaded, code.bytes, code.size) == 0;
    }
    return agreeing > COMPARED_PARTS / 2;
}

/* Where the process's memory may not be read, this has to do. */
static bool lies_within(const struct search *search, const struct module *module, uint64_t address)
{
    size_t after = COUNT_STARTED_BY(&search->files, address);

    return after > 0 && after < search->files.count &&
           search->files.items[after - 1].inode == module->inode &&
           search->files.items[after].inode == module->inode;
}

static bool is_found(const struct search *search, uint64_t address)
{
    ARRAY_EACH (text, search->found)
        if (range_holds(text->range, address))
            return true;
    return false;
}

static void try_bias(struct search *search, struct module *module, struct elf_file *file,
                     uint64_t bias, bool is_certain)
{
    ARRAY_EACH (segment, &file->segments) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        for (size_t i = 0; i < search->copy_count; i++) {
            struct range range = {
                MAX(search->copies[i].start, bias + segment->p_vaddr),
                MIN(search->copies[i].end, bias + segment->p_vaddr + segment->p_filesz)};
            struct moved_text text = {range, module, bias};

            if (range.start < range.end && !is_found(search, range.start) &&
                (search->memory.fd >= 0 ? has_same_code(search, file, text)
                                        : is_certain || lies_within(search, module, range.start))) {
                module_retain(module);
                ARRAY_PUSH(search->found, text);
            }
        }
    }
}

/* A page of the file may hold parts of several segments, and each gives another bias. */
static void try_neighbour(struct search *search, const struct mapping *mapping)
{
    struct module *module = module_of_mapping(search->cache, search->process, mapping);
    struct elf_file *file = module_elf(module);

    for (size_t i = 0; file && i < file->segments.count; i++) {
        const GElf_Phdr *segment = &file->segments.items[i];

        if (segment->p_type == PT_LOAD && segment->p_offset < mapping->offset + getpagesize() &&
            mapping->offset < segment->p_offset + segment->p_filesz)
            try_bias(search, module, file,
                     mapping->start - mapping->offset + segment->p_offset - segment->p_vaddr,
                     false);
    }
    module_release(module);
}

/* 0 if it cannot be read. */
static uint64_t entry_point_of(pid_t tid)
{
    AUTO_FREE char *path = text_format("/proc/%d/auxv", tid);
    AUTO(buffer) struct buffer vector = {0};

    file_read(path, FILE_CONTENTS, 4 * KIB, &vector);
    for (struct cursor pairs = cursor_over(vector.bytes, vector.size); cursor_left(&pairs);) {
        uint64_t type = cursor_u64(&pairs), value = cursor_u64(&pairs);

        if (type == AT_ENTRY)
            return value;
    }
    return 0;
}

/* It may have moved all its segments, and then only the kernel's note says where it lies. */
static void try_program(struct search *search)
{
    AUTO_FREE char *path = file_read_link("/proc/%d/exe", search->process->tid);
    uint64_t entry = path ? entry_point_of(search->process->tid) : 0;

    if (!entry || !is_copy(search, entry) || is_found(search, entry))
        return;

    struct module *module =
        module_of_mapping(search->cache, search->process, &(struct mapping){.path = path});
    struct elf_file *file = module_elf(module);

    if (file)
        try_bias(search, module, file, entry - file->header.e_entry, true);
    module_release(module);
}

void moved_text_find(struct module_cache *cache, struct process_view *process,
                     const struct range *copies, size_t count, moved_text_list *found)
{
    AUTO(search) struct search search = {cache, process, copies, count, found, .memory.fd = -1};
    size_t untried = 0;

    if (!count || !mapping_list(process->tid, MAPPING_ANY_RIGHT, add_file, &search))
        return;
    process_memory_open(&search.memory, process->pid, process->tid);
    for (size_t i = 0; i < count; i++) {
        size_t after = COUNT_STARTED_BY(&search.files, copies[i].start);

        for (untried = MAX(untried, after - (after > 0));
             untried <= after && untried < search.files.count; untried++)
            try_neighbour(&search, &search.files.items[untried]);
    }
    try_program(&search);
}
