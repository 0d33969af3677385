/* Which module lies at each address of one process. */
#pragma once

#include "agent/broker/target_file.h"
#include "agent/symbols/mapping.h"
#include "agent/symbols/module.h"

struct address_space;

/* An empty one, as after exec. */
struct address_space *address_space_new(struct module_cache *cache, pid_t pid);
struct address_space *address_space_fork(const struct address_space *parent, pid_t pid);
void address_space_free(struct address_space *space);
DEFINE_AUTO(address_space)

/* Adds what /proc says is mapped now. On failure the cause is in errno. */
bool address_space_load(struct address_space *space);
/* Replaces whatever it overlaps. The process may be gone already. */
void address_space_map(struct address_space *space, const struct mapping *mapping);

/* An address that nothing is mapped at gives a frame in a module of unknown kind. */
struct frame address_space_find(struct address_space *space, uint64_t address);
/* Whether it is in code that was made at run time, in memory that processes can share. */
bool address_space_is_shared(struct address_space *space, uint64_t address);
/* Whether it is in the variables of a mapped file, and where in that file. */
bool address_space_find_data(struct address_space *space, uint64_t address, struct frame *found);
/* The module of each mapping in turn, and then NULL. */
struct module *address_space_module(struct address_space *space, size_t index);

/* It changes whenever a file is mapped, and is 0 until then. */
uint32_t address_space_edition(const struct address_space *space);
/* Each mapped file of at least `size` bytes in turn, from `*at` = 0, and then NULL. */
struct module *address_space_large_module(struct address_space *space, uint64_t size, size_t *at);
/* What turns an address in a mapped file into one in the process. */
uint64_t address_space_bias(struct address_space *space, const struct module *module);

/* By its path as the process sees it. */
struct target_file address_space_open_debug_file(struct address_space *space, const char *path);

/* Returns 0, or the errno for which the process's memory cannot be read. */
int address_space_open_memory(struct address_space *space);
/* Reads the process's memory as it is now. Returns how much, which is less where a mapping ends. */
size_t address_space_read(struct address_space *space, uint64_t address, void *into, size_t size);
