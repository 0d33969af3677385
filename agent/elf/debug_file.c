#include "agent/elf/debug_file.h"

#include "common/buffer.h"
#include "common/text.h"

#include <limits.h>
#include <lzma.h>
#include <zlib.h>

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_CHECKSUMMED (512 * MIB)
#define MAX_UNPACKED (64 * MIB)
#define MAX_XZ_MEMORY (128 * MIB)

static struct elf_file *open_candidate(const struct target_fs *view, const char *path)
{
    AUTO(found_file) struct found_file found = target_fs_find(view, path);
    AUTO_CLOSE int fd = found.owner_can_read ? found_file_open(&found) : -1;
    AUTO(elf_file) struct elf_file *file = fd >= 0 ? elf_file_new(image_of_file(fd)) : NULL;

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

static struct elf_file *find_by_build_id(const struct build_id *id, const struct target_fs *view)
{
    AUTO(buffer) struct buffer path = {0};

    if (id->size < 2)
        return NULL;
    buffer_printf(&path, DEBUG_FOLDER "/.build-id/%02x/", id->bytes[0]);
    for (size_t i = 1; i < id->size; i++)
        buffer_printf(&path, "%02x", id->bytes[i]);
    buffer_printf(&path, ".debug");

    AUTO(elf_file) struct elf_file *candidate = open_candidate(view, buffer_text(&path));

    return candidate && has_build_id(candidate, id) ? TAKE(candidate) : NULL;
}

static struct elf_file *find_by_link(struct elf_file *file, const char *path,
                                     const struct target_fs *view)
{
    /* What goes before and after the file's own folder, in the order in which GDB looks. */
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", ".debug/"}, {DEBUG_FOLDER, ""}};
    const struct elf_section *section = elf_file_section(file, ".gnu_debuglink");

    if (!section || section->header.sh_size > PATH_MAX)
        return NULL;

    struct cursor link = elf_file_load(file, section);
    const char *name = cursor_string(&link);

    cursor_seek(&link, roundup(link.at, 4));

    uint32_t checksum = cursor_u32(&link);

    if (link.failed)
        return NULL;
    TABLE_EACH (place, places) {
        AUTO_FREE char *tried =
            text_format("%s%.*s%s%s", place->before, (int)(text_basename(path) - path), path,
                        place->after, name);
        AUTO(elf_file) struct elf_file *candidate = open_candidate(view, tried);

        if (candidate && (file->build_id.size ? has_build_id(candidate, &file->build_id)
                                              : has_checksum(candidate, checksum)))
            return TAKE(candidate);
    }
    return NULL;
}

struct elf_file *debug_file_find(struct elf_file *file, const char *path,
                                 const struct target_fs *view)
{
    return find_by_build_id(&file->build_id, view) ?: find_by_link(file, path, view);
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
