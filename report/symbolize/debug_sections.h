/*
 * The sections of DWARF that lines and inlined calls need. libdw is given them through an ELF file
 * that is made up for it. So it opens no file and unpacks no section itself, and a split unit can
 * be put together from parts of two files.
 */
#pragma once

#include "common/cursor.h"

#include <elfutils/libdw.h>

enum debug_section {
    DEBUG_INFO,
    DEBUG_ABBREV,
    DEBUG_LINE,
    DEBUG_LINE_STR,
    DEBUG_STR,
    DEBUG_STR_OFFSETS,
    DEBUG_ADDR,
    DEBUG_RANGES,
    DEBUG_RNGLISTS,
    DEBUG_CU_INDEX, /* of a package of split units; libdw does not get it */
    DEBUG_SECTIONS
};

/* It starts as all zeros. */
struct debug_sections {
    struct cursor bytes[DEBUG_SECTIONS];
    void *unpacked[DEBUG_SECTIONS];
};

/* NULL unless it is an ELF file. Does not keep `fd`. */
Elf *debug_elf_open(int fd);
/* `suffix` is "" or ".dwo". False if a section could not be unpacked. `elf` must outlive them. */
bool debug_sections_read(struct debug_sections *sections, Elf *elf, const char *suffix);
void debug_sections_release(struct debug_sections *sections);

/* It starts as all zeros. */
struct dwarf_session {
    Dwarf *dwarf;
    Elf *elf;
    void *headers;
};

/* The bytes must outlive it. It must be ended also if it fails. */
bool dwarf_session_begin(struct dwarf_session *session, const struct cursor bytes[DEBUG_SECTIONS]);
void dwarf_session_end(struct dwarf_session *session);

/* Of an entry or of what it completes; NULL if neither has one. */
Dwarf_Attribute *dwarf_inherited(Dwarf_Die *entry, unsigned attribute, Dwarf_Attribute *found);
const char *dwarf_text_of(Dwarf_Die *entry, unsigned attribute);
/* Of the entry itself; 0 if it has none. */
uint64_t dwarf_number_of(Dwarf_Die *entry, unsigned attribute);
