/* The parser's side of source_map.h: one debug file, through libdw. */
#pragma once

#include "common/cursor.h"
#include "report/symbolize/source_map.h"

struct dwarf_reader;

/* NULL unless it is an ELF file with a build ID. Reads its headers only, and does not keep `fd`. */
struct dwarf_reader *dwarf_reader_new(int fd);
void dwarf_reader_free(struct dwarf_reader *reader);
DEFINE_AUTO(dwarf_reader)

const uint8_t *dwarf_reader_build_id(const struct dwarf_reader *reader, size_t *size);
enum source_worth dwarf_reader_worth(const struct dwarf_reader *reader);
/* The section that names its supplement: a path, a NUL and a build ID. It may be empty. */
struct cursor dwarf_reader_supplement_link(const struct dwarf_reader *reader);
/* Before the first places are asked for. The supplement must outlive it. */
void dwarf_reader_attach(struct dwarf_reader *reader, struct dwarf_reader *supplement);

const char *dwarf_reader_name(struct dwarf_reader *reader, uint64_t address);
size_t dwarf_reader_places(struct dwarf_reader *reader, uint64_t address,
                           struct source_place places[INLINE_DEPTH_LIMIT]);
