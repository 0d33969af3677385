#include "agent/runtime/dotnet/assembly.h"

#include "agent/runtime/dotnet/clr.h"
#include "common/text.h"

#include <limits.h>
#include <zlib.h>

/* In .NET 8, a Module leads to a PEAssembly, that to a PEImage, and that to its layouts. */
#define MODULE_FILE_AT AFTER_A_LOCK(272)
#define FILE_IMAGE_AT 8
#define IMAGE_PATH_AT 16
#define IMAGE_LOADED_LAYOUT_AT 120
#define LAYOUT_BASE_AT 8

#define HEADERS_SIZE KIB
#define PE_HEADER_AT 0x3c
#define PE_SIGNATURE 0x4550
#define PE_32_BIT 0x10b
#define SECTION_SIZE 40
#define DIRECTORY_DEBUG 6
#define DIRECTORY_CLI 14

#define DEBUG_ENTRY_LIMIT 16
#define DEBUG_CODEVIEW 2
#define DEBUG_EMBEDDED_PDB 17
#define PORTABLE_VERSION 0x504d
#define CODEVIEW_PATH_AT 24
#define EMBEDDED_BUDGET (12 * MIB) /* with all else in the cache, which they must not crowd out */

/* The runtime maps precompiled assemblies section by section, and the others as they are. */
struct pe_image {
    uint64_t base;
    bool is_flat;
    struct cursor directories, sections;
};

struct directory {
    uint32_t start, size;
};

struct cli_header {
    uint32_t size, version;
    struct directory metadata;
};

struct debug_entry {
    uint32_t flags, stamp, version, type, size, start, offset;
};

struct pdb_id {
    uint8_t guid[16];
    uint32_t stamp;
};

static uint64_t image_of(struct runtime_process *process, uint64_t module)
{
    return runtime_word(process, runtime_word(process, module + MODULE_FILE_AT) + FILE_IMAGE_AT);
}

static uint64_t base_of(struct runtime_process *process, uint64_t module)
{
    const struct clr_layout *layout = &clr_of(process)->layout;

    if (layout->module_base)
        return runtime_word(process, module + layout->module_base);
    return runtime_word(process,
                        runtime_word(process, image_of(process, module) + IMAGE_LOADED_LAYOUT_AT) +
                            LAYOUT_BASE_AT);
}

/* With its last slash. It is empty for an assembly that came from memory. */
static void append_folder(struct runtime_process *process, uint64_t module, struct buffer *folder)
{
    const struct clr_layout *layout = &clr_of(process)->layout;
    uint64_t address =
        runtime_word(process, layout->module_path ? module + layout->module_path
                                                  : image_of(process, module) + IMAGE_PATH_AT);
    uint16_t path[PATH_MAX];
    size_t end = 0;

    for (size_t i = 0; i < LENGTH(path) && (path[i] = runtime_number(process, address + 2 * i, 2));
         i++)
        end = path[i] == '/' ? i + 1 : end;
    runtime_append_characters(folder, cursor_over(path, end * sizeof(*path)), sizeof(*path));
}

static bool read_headers(struct cursor headers, struct pe_image *image)
{
    cursor_seek(&headers, PE_HEADER_AT);
    cursor_seek(&headers, cursor_u32(&headers));

    uint32_t signature = cursor_u32(&headers);
    uint64_t section_count = cursor_u32(&headers) >> 16;

    cursor_take(&headers, 12);

    struct cursor optional = cursor_slice(&headers, cursor_u32(&headers) & 0xffff);

    cursor_seek(&optional, cursor_u16(&optional) == PE_32_BIT ? 96 : 112);
    image->directories = cursor_slice(&optional, cursor_left(&optional));
    image->sections = cursor_slice(&headers, section_count * SECTION_SIZE);
    return signature == PE_SIGNATURE && !headers.failed;
}

static uint64_t address_of(const struct pe_image *image, uint32_t relative)
{
    if (!image->is_flat)
        return image->base + relative;
    for (struct cursor rest = image->sections; cursor_left(&rest);) {
        struct cursor section = cursor_slice(&rest, SECTION_SIZE);

        cursor_seek(&section, 12);

        uint32_t start = cursor_u32(&section), size = cursor_u32(&section);

        if (relative >= start && relative - start < size)
            return image->base + cursor_u32(&section) + (relative - start);
    }
    return 0;
}

static struct directory directory_of(const struct pe_image *image, size_t number)
{
    struct cursor directories = image->directories;

    cursor_seek(&directories, number * sizeof(struct directory));

    uint64_t both = cursor_u64(&directories);

    return (struct directory){both, both >> 32};
}

static bool open_metadata(struct runtime_process *process, const struct pe_image *image,
                          struct metadata *metadata)
{
    struct directory directory = directory_of(image, DIRECTORY_CLI);
    struct cli_header header;

    return runtime_read(process, address_of(image, directory.start), &header, sizeof(header)) &&
           header.size == directory.size &&
           metadata_open(metadata, (struct byte_source){.process = process},
                         address_of(image, header.metadata.start));
}

/* After a signature and its size, it is deflated. */
static struct image *unpack_pdb(struct runtime_process *process, uint64_t address, uint32_t size)
{
    uint32_t unpacked_size = runtime_number(process, address + 4, 4);

    if (size <= 8 || process->memory + MAX(size, unpacked_size) > EMBEDDED_BUDGET)
        return NULL;

    AUTO_FREE uint8_t *packed = allocate(1, size);
    AUTO_FREE uint8_t *unpacked = allocate(1, unpacked_size + 1);
    z_stream stream = {packed + 8, size - 8, .next_out = unpacked, .avail_out = unpacked_size};

    if (!runtime_read(process, address, packed, size) || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return NULL;

    int status = inflate(&stream, Z_FINISH);

    inflateEnd(&stream);
    return status == Z_STREAM_END ? image_of_bytes(unpacked, stream.total_out, 0) : NULL;
}

/* The assembly has the path that the compiler wrote it to, which may have been on Windows. */
static struct image *open_pdb_beside(struct runtime_process *process, uint64_t module,
                                     uint64_t codeview)
{
    AUTO(buffer) struct buffer path = {0};
    char written[RUNTIME_NAME_LIMIT];

    runtime_read_text(process, codeview + CODEVIEW_PATH_AT, written, sizeof(written));
    append_folder(process, module, &path);
    if (!path.size)
        return NULL;

    const char *name = text_basename(written), *backslash = strrchr(name, '\\');

    buffer_printf(&path, "%s", backslash ? backslash + 1 : name);
    return process->target.open_debug_file(process->target.context, buffer_text(&path),
                                           PORTABLE_PDB_MAGIC);
}

/* Takes the file. One of another build would give wrong lines. */
static struct metadata *keep_if_it_fits(struct runtime_process *process, struct image *file,
                                        const struct pdb_id *wanted)
{
    struct metadata pdb;
    struct pdb_id id;

    if (!file || !metadata_open(&pdb, (struct byte_source){process, file}, 0) ||
        !image_read(file, pdb.pdb.start, &id, sizeof(id)) || memcmp(&id, wanted, sizeof(id)) != 0) {
        image_free(file);
        return NULL;
    }
    runtime_keep_file(process, file);
    return memcpy(runtime_allocate(process, sizeof(pdb)), &pdb, sizeof(pdb));
}

static struct metadata *find_pdb(struct runtime_process *process, uint64_t module,
                                 const struct pe_image *image)
{
    struct directory directory = directory_of(image, DIRECTORY_DEBUG);
    struct debug_entry entries[DEBUG_ENTRY_LIMIT];
    size_t count = MIN(directory.size / sizeof(*entries), LENGTH(entries));
    struct metadata *pdb = NULL;
    struct pdb_id id = {0};

    runtime_read(process, address_of(image, directory.start), entries, count * sizeof(*entries));
    for (const struct debug_entry *entry = entries; entry < entries + count && !pdb; entry++) {
        uint64_t address = address_of(image, entry->start);

        /* Precompiled code has an entry of its own, for a PDB of another kind. */
        if (entry->type == DEBUG_CODEVIEW && entry->version >> 16 == PORTABLE_VERSION) {
            runtime_read(process, address + 4, id.guid, sizeof(id.guid));
            id.stamp = entry->stamp;
            pdb = keep_if_it_fits(process, open_pdb_beside(process, module, address), &id);
        } else if (entry->type == DEBUG_EMBEDDED_PDB) {
            pdb = keep_if_it_fits(process, unpack_pdb(process, address, entry->size), &id);
        }
    }
    return pdb;
}

static struct assembly_file *read_assembly(struct runtime_process *process, uint64_t module,
                                           uint64_t base, uint64_t key)
{
    AUTO(buffer) struct buffer room = {0};
    struct pe_image image = {.base = base};
    struct assembly_file assembly = {0};
    char name[NAME_MAX + 1];

    if (!read_headers(runtime_load(process, base, HEADERS_SIZE, &room), &image))
        return NULL;
    if (!open_metadata(process, &image, &assembly.metadata)) {
        image.is_flat = true;
        if (!open_metadata(process, &image, &assembly.metadata))
            return NULL;
    }
    metadata_text(&assembly.metadata, MODULE_NAME, 1, name, sizeof(name));
    runtime_read(process, assembly.metadata.guids.start, assembly.id, sizeof(assembly.id));
    assembly.name = source_frames_add_text(process->sources, name);
    assembly.pdb = find_pdb(process, module, &image);
    return memcpy(runtime_add_entry(process, key, sizeof(assembly)), &assembly, sizeof(assembly));
}

struct assembly_file *assembly_of_module(struct runtime_process *process, uint64_t module)
{
    uint64_t base = base_of(process, module), key = runtime_key(CLR_ASSEMBLIES, module, base);
    struct assembly_file *known = map_get(&process->cache, key);
    uint8_t id[sizeof(known->id)];

    if (known && runtime_read(process, known->metadata.guids.start, id, sizeof(id)) &&
        memcmp(id, known->id, sizeof(id)) == 0)
        return known;
    return read_assembly(process, module, base, key);
}

bool assembly_is_dynamic(struct runtime_process *process, uint64_t module)
{
    return !base_of(process, module) && runtime_read(process, module, &(uint8_t){0}, 1);
}

uint64_t assembly_saved_metadata(struct runtime_process *process, uint64_t module)
{
    uint32_t offset = clr_of(process)->layout.module_metadata;
    uint64_t saved = offset ? runtime_word(process, module + offset) : 0;

    return saved ? saved + sizeof(uint32_t) : 0; /* after its size */
}
