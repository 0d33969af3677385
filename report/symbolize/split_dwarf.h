/*
 * With -gsplit-dwarf, a program keeps each unit's lines and a skeleton of it. Its functions are in
 * a .dwo file, or with those of all units in a .dwp package. libdw would open the first itself,
 * which the sandbox forbids, and knows the second only from version 0.191.
 */
#pragma once

#include "common/memory.h"
#include "report/symbolize/debug_sections.h"

struct split_file;

/* NULL unless it has split units. Does not keep `fd`. */
struct split_file *split_file_new(int fd);
void split_file_free(struct split_file *file);
DEFINE_AUTO(split_file)

bool split_file_is_package(const struct split_file *file);

/* The file that the compiler wrote; NULL if the unit is no skeleton. */
const char *skeleton_file_name(Dwarf_Die *skeleton);
/*
 * Finds the rest of `skeleton`, which is from `program`, by its ID. The file must outlive
 * `session`. Ranges in it that have no base of their own count from the skeleton's low address.
 */
bool split_file_find_unit(const struct split_file *file, Dwarf_Die *skeleton,
                          const struct debug_sections *program, struct dwarf_session *session,
                          Dwarf_Die *unit);
