#include "agent/elf/image.h"

#include "common/hash.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_FILE_SIZE (64 * KIB * MIB)
#define MAX_LOADED (256 * MIB)
#define HEAD_SIZE KIB /* the headers, and the build ID in nearly every file */

/* A descriptor reads several times faster than a mapping, but few can be spared: large files do. */
#define MAX_DESCRIPTORS 48
#define LARGE_FILE_SIZE MIB

/* Sparse files cost their maker nothing, and would use up our addresses, which malloc() needs. */
#define MAX_HUGE_FILES 256
#define HUGE_FILE_SIZE (256 * MIB)

static atomic_int descriptor_count, huge_count;

struct image {
    uint64_t start, size, origin; /* the first is an offset in the file */
    /* A file is held by one of these two. With neither, the copy is all there is. */
    struct target_file file;
    uint8_t *mapping; /* only the kernel reads it */
    uint64_t head_hash;

    uint8_t *copy;
    size_t chunk_size;
    bool *has_chunk;
    size_t loaded;
};

static bool has_file(const struct image *image)
{
    return image->file.fd >= 0 || image->mapping;
}

static bool hold(struct image *image, const struct target_file *file)
{
    image->file = *file;
    image->file.fd = -1;
    if (file->is_remote || (image->size >= LARGE_FILE_SIZE && descriptor_count < MAX_DESCRIPTORS))
        image->file.fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    if (image->file.fd >= 0) {
        descriptor_count++;
        return true;
    }

    void *mapping = mmap(NULL, image->size, PROT_READ, MAP_PRIVATE, file->fd, (off_t)image->start);

    image->mapping = mapping == MAP_FAILED ? NULL : mapping;
    return image->mapping;
}

static struct image *image_at(const struct target_file *file, uint64_t start, const char *magic)
{
    uint8_t head[HEAD_SIZE];
    uint64_t size = file->status.st_size - start;

    if (file->fd < 0 || size > MAX_FILE_SIZE ||
        (size > HUGE_FILE_SIZE && huge_count >= MAX_HUGE_FILES))
        return NULL;

    ssize_t got = target_file_read(file, head, MIN(sizeof(head), size), start);

    if (got < (ssize_t)strlen(magic) || memcmp(head, magic, strlen(magic)) != 0)
        return NULL;

    struct image image = {start, size, .head_hash = hash_bytes(head, got)};

    if (!hold(&image, file))
        return NULL;
    huge_count += image.size > HUGE_FILE_SIZE;
    return duplicate(&image, sizeof(image));
}

struct image *image_of_file(const struct target_file *file)
{
    return image_at(file, 0, ELFMAG);
}

struct image *image_of_format(const struct target_file *file, const char *magic)
{
    return image_at(file, 0, magic);
}

struct image *image_inside_file(const struct target_file *file, uint64_t start)
{
    return image_at(file, start, ELFMAG);
}

struct image *image_of_bytes(const void *bytes, size_t size, uint64_t origin)
{
    struct image *image = NEW(struct image);

    image->size = size;
    image->origin = origin;
    image->file.fd = -1;
    image->copy = duplicate(bytes, size);
    return image;
}

void image_unload(struct image *image)
{
    if (!image->has_chunk)
        return;
    munmap(TAKE(image->copy), image->size);
    free(TAKE(image->has_chunk));
    image->loaded = 0;
}

void image_free(struct image *image)
{
    if (!image)
        return;
    image_unload(image);
    if (image->mapping)
        munmap(image->mapping, image->size);
    huge_count -= has_file(image) && image->size > HUGE_FILE_SIZE;
    descriptor_count -= image->file.fd >= 0;
    target_file_auto(&image->file);
    free(image->copy);
    free(image);
}

uint64_t image_size(const struct image *image)
{
    return image->size;
}

uint64_t image_origin(const struct image *image)
{
    return image->origin;
}

size_t image_memory(const struct image *image)
{
    if (has_file(image))
        return image->loaded + (image->has_chunk ? image->size / image->chunk_size : 0);
    return image->origin ? 0 : image->size;
}

static bool copy_through_pipe(uint8_t *into, const uint8_t *from, size_t size)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;

    AUTO_CLOSE int out = ends[0];
    AUTO_CLOSE int in = ends[1];

    for (size_t done = 0; done < size; done += PIPE_BUF) {
        ssize_t part = MIN(size - done, PIPE_BUF);

        if (write(in, from + done, part) != part || read(out, into + done, part) != part)
            return false;
    }
    return true;
}

/* Past the end of a file that has shrunk, the kernel gets EFAULT where we would get SIGBUS. */
static bool copy_by_kernel(void *into, uint8_t *from, size_t size)
{
    struct iovec local = {into, size}, remote = {from, size};
    ssize_t copied = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);

    if (copied < 0 && errno != EFAULT) /* a sandbox refuses the call */
        return copy_through_pipe(into, from, size);
    return copied == (ssize_t)size;
}

static bool read_file(struct image *image, uint64_t offset, void *into, size_t size)
{
    if (image->mapping)
        return copy_by_kernel(into, image->mapping + offset, size);
    return target_file_read(&image->file, into, size, image->start + offset) == (ssize_t)size;
}

/* A file that was overwritten in place would give another program's names. */
static bool is_unchanged(struct image *image)
{
    uint8_t head[HEAD_SIZE];
    size_t size = MIN(sizeof(head), image->size);

    return read_file(image, 0, head, size) && hash_bytes(head, size) == image->head_hash;
}

static bool is_inside(const struct image *image, uint64_t offset, uint64_t size)
{
    return offset <= image->size && size <= image->size - offset;
}

bool image_read(struct image *image, uint64_t offset, void *into, size_t size)
{
    if (!is_inside(image, offset, size))
        return false;
    if (!has_file(image)) {
        memcpy(into, image->copy + offset, size);
        return true;
    }

    bool is_read = read_file(image, offset, into, size) && is_unchanged(image);

    /* The pages stay in the page cache, but stop counting as ours. */
    if (image->mapping)
        madvise(image->mapping, image->size, MADV_DONTNEED);
    return is_read;
}

static bool reserve_copy(struct image *image)
{
    void *copy = mmap(NULL, image->size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (copy == MAP_FAILED)
        return false;
    madvise(copy, image->size, MADV_NOHUGEPAGE);
    image->copy = copy;
    image->chunk_size = getpagesize();
    image->has_chunk = allocate(image->size / image->chunk_size + 1, sizeof(bool));
    return true;
}

static bool load_chunks(struct image *image, size_t first, size_t end)
{
    uint64_t offset = first * image->chunk_size;
    uint64_t size = MIN(end * image->chunk_size, image->size) - offset;

    if (image->loaded + size > MAX_LOADED || !image_read(image, offset, image->copy + offset, size))
        return false;
    memset(image->has_chunk + first, true, end - first);
    image->loaded += (end - first) * image->chunk_size;
    return true;
}

static bool fill(struct image *image, uint64_t offset, uint64_t size)
{
    if (!image->copy && !reserve_copy(image))
        return false;

    size_t end = howmany(offset + size, image->chunk_size);

    for (size_t chunk = offset / image->chunk_size; chunk < end; chunk++) {
        size_t first = chunk;

        while (chunk < end && !image->has_chunk[chunk] && chunk - first < MIB / image->chunk_size)
            chunk++;
        if (chunk > first && !load_chunks(image, first, chunk--))
            return false;
    }
    return true;
}

struct cursor image_load(struct image *image, uint64_t offset, uint64_t size)
{
    if (!is_inside(image, offset, size) || size > MAX_LOADED ||
        (has_file(image) && !fill(image, offset, size)))
        return (struct cursor){.failed = true};
    return cursor_over(image->copy + offset, size);
}

const char *image_string(struct image *image, uint64_t offset, uint64_t limit)
{
    for (uint64_t size = 128; size <= 64 * KIB; size *= 8) {
        struct cursor bytes = image_load(image, offset, MIN(size, limit));
        const char *string = cursor_string(&bytes);

        if (!bytes.failed)
            return string;
    }
    return NULL;
}

void image_forget(struct image *image, uint64_t offset, uint64_t size)
{
    if (!image->has_chunk || !is_inside(image, offset, size))
        return;

    /* The chunks at either end are shared with the neighbours. */
    size_t first = howmany(offset, image->chunk_size), end = (offset + size) / image->chunk_size;

    if (first >= end)
        return;
    madvise(image->copy + first * image->chunk_size, (end - first) * image->chunk_size,
            MADV_DONTNEED);
    for (size_t chunk = first; chunk < end; chunk++) {
        image->loaded -= image->has_chunk[chunk] * image->chunk_size;
        image->has_chunk[chunk] = false;
    }
}
