/* Code from one source, such as an ELF file or the kernel, shared by all who run it. */
#pragma once

#include "common/memory.h"
#include "proto/dictionary_writer.h"

struct module;

/* A place in the code. Equal bytes mean the same place, for as long as the module lives. */
struct frame {
    struct module *module; /* never NULL, and not a reference of its own */
    uint64_t address;
};

/* The modules of one agent. It belongs to one thread, and must outlive every reference. */
struct module_cache;

struct module_cache *module_cache_new(void);
void module_cache_free(struct module_cache *cache);
DEFINE_AUTO(module_cache)

struct module *module_retain(struct module *module);
void module_release(struct module *module);

struct frame frame_in_kernel(struct module_cache *cache, uint64_t address);
/* For guest_frames.h. It is no reference of its own. */
struct module *module_of_guests(struct module_cache *cache);
/* Its address as it is described, if it lies in a file. */
bool frame_file_address(struct frame frame, uint64_t *address);

/* Call before each walk of a stack, with the time of its sample. Memory may be given back. */
void module_cache_begin_sample(struct module_cache *cache, int64_t time);
/* Call before describing a batch's frames: names that have appeared since will then be found. */
void module_cache_refresh(struct module_cache *cache);
/* Saves time, for a frame that is about to be described along with others. */
void frame_announce(struct frame frame);
/*
 * Loads the module's symbols the first time. Works also after the process has gone. The pointers
 * last until the next call into the module's cache.
 */
struct frame_description frame_describe(struct frame frame);
