#include "agent/elf/debug_file.h"

#include "common/buffer.h"
#include "common/debug_paths.h"

#include <limits.h>
#include <lzma.h>
#include <zlib.h>

#define MAX_CHECKSUMMED (512 * MIB)
#define MAX_UNPACKED (64 * MIB)
#define MAX_XZ_MEMORY (128 * MIB)

static struct elf_file *open_candidate(uint32_t view, const char *path)
{
    struct process_view seen_by = {.view = view_retain(view)};
    AUTO(target_file)
    struct target_file found =
        target_file_open(REQUEST_OPEN_DEBUG_FILE, &seen_by, (struct file_request){0}, path);
    AUTO(elf_file) struct elf_file *file = elf_file_new(image_of_file(&found));

    view_release(seen_by.view);
    /* A debuglink may have the stripped file's own name. */
    return file && elf_file_section_of_type(file, SHT_SYMTAB) ? TAKE(file) : NULL;
}

static bool has_build_id(const struct elf_file *file, const struct build_id *id)
{
    return file->build_id.size == id->size &&
           memcmp(file->build_id.bytes, id->bytes, id->size) == 0;
}

static bool has_checksum(struct elf_file *file, uint32_t expected)
{
    AUTO_FREE uint8_t *block = allocate(256, KIB);
    uint64_t size = image_size(file->image);
    uint32_t checksum = 0;

    for (uint64_t offset = 0; offset < size; offset += 256 * KIB) {
        size_t part = MIN(size - offset, 256 * KIB);

        if (size > MAX_CHECKSUMMED || !image_read(file->image, offset, block, part))
            return false;
        checksum = crc32(checksum, block, part);
    }
    return checksum == expected;
}

struct debug_file_search {
    const struct elf_file *stripped;
    uint32_t view;
    uint32_t checksum; /* from the debuglink, for a file without a build ID */
    struct elf_file *found;
};

static bool try_path(void *context, const char *path)
{
    struct debug_file_search *search = context;
    const struct build_id *id = &search->stripped->build_id;
    AUTO(elf_file) struct elf_file *candidate = open_candidate(search->view, path);

    if (candidate &&
        (id->size ? has_build_id(candidate, id) : has_checksum(candidate, search->checksum)))
        search->found = TAKE(candidate);
    return search->found;
}

/* NULL if there is none. */
static const char *read_debuglink(struct elf_file *file, uint32_t *checksum)
{
    const struct elf_section *section = elf_file_section(file, ".gnu_debuglink");

    if (!section || section->header.sh_size > PATH_MAX)
        return NULL;

    struct cursor link = elf_file_load(file, section);
    const char *name = cursor_string(&link);

    cursor_seek(&link, roundup(link.at, 4));
    *checksum = cursor_u32(&link);
    return link.failed ? NULL : name;
}

struct elf_file *debug_file_find(struct elf_file *file, const char *path, uint32_t view)
{
    struct debug_file_search search = {.stripped = file, .view = view};
    struct debug_query query = {file->build_id.bytes, file->build_id.size, path,
                                .link = read_debuglink(file, &search.checksum)};

    if (view)
        debug_paths_visit(&query, try_path, &search);
    return search.found;
}

struct elf_file *debug_file_unpack(struct elf_file *file)
{
    const struct elf_section *section = elf_file_section(file, ".gnu_debugdata");
    struct cursor packed = elf_file_load(file, section);
    AUTO(buffer) struct buffer unpacked = {0};
    lzma_stream stream = LZMA_STREAM_INIT;

    if (packed.failed)
        return NULL;

    lzma_ret status = lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0);

    stream.next_in = packed.bytes;
    stream.avail_in = packed.size;
    while (status == LZMA_OK && unpacked.size < MAX_UNPACKED) {
        stream.avail_out = 64 * KIB;
        stream.next_out = buffer_reserve(&unpacked, stream.avail_out);
        status = lzma_code(&stream, LZMA_FINISH);
        unpacked.size = stream.total_out;
    }
    lzma_end(&stream);
    image_forget(file->image, section->header.sh_offset, section->header.sh_size);
    if (status != LZMA_STREAM_END)
        return NULL;
    return elf_file_new(image_of_bytes(unpacked.bytes, unpacked.size, 0));
}
