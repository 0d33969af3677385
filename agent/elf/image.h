/*
 * The bytes of an untrusted file, for as long as they are wanted: after it is deleted, and
 * without a descriptor for each.
 *
 * Parsers never see the file itself, which could shrink or change under them. They see a private
 * copy of the same size that starts as zeros, takes no memory, and is filled where it is asked for.
 */
#pragma once

#include "agent/broker/target_file.h"
#include "common/cursor.h"
#include "common/memory.h"

struct image;

/* NULL unless it is an ELF file. The caller still owns its descriptor. */
struct image *image_of_file(const struct target_file *file);
/* The same for a file that starts with `magic`. */
struct image *image_of_format(const struct target_file *file, const char *magic);
/* The same for an ELF image that begins at `start`, a multiple of the page size, of any file. */
struct image *image_inside_file(const struct target_file *file, uint64_t start);
/* `origin` is where a process had loaded the bytes, or 0 if they are a file's. */
struct image *image_of_bytes(const void *bytes, size_t size, uint64_t origin);
void image_free(struct image *image);

uint64_t image_size(const struct image *image);
uint64_t image_origin(const struct image *image);
/* Bytes that are in the copy, and can be given back. */
size_t image_memory(const struct image *image);

/* Fills a part of the copy. The cursor has failed if the file no longer has those bytes. */
struct cursor image_load(struct image *image, uint64_t offset, uint64_t size);
/* The string at `offset`, if it ends within `limit` bytes; otherwise NULL. */
const char *image_string(struct image *image, uint64_t offset, uint64_t limit);
/* Gives back the memory of a part that was needed only once. */
void image_forget(struct image *image, uint64_t offset, uint64_t size);
/* Gives back all of it. */
void image_unload(struct image *image);
/* Reads without keeping anything. */
bool image_read(struct image *image, uint64_t offset, void *into, size_t size);
