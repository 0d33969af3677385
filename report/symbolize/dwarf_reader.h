/* The parser's side of source_map.h: one debug file, through libdw. */
#pragma once

#include "common/cursor.h"
#include "report/symbolize/source_map.h"

struct dwarf_reader;

/* Where dwz has put what several files share. The ID is empty if there is no such file. */
struct supplement_link {
    const char *path;
    struct cursor build_id;
};

/* NULL unless it is an ELF file with a build ID. Reads its headers only, and does not keep `fd`. */
struct dwarf_reader *dwarf_reader_new(int fd);
void dwarf_reader_free(struct dwarf_reader *reader);
DEFINE_AUTO(dwarf_reader)

struct cursor dwarf_reader_build_id(const struct dwarf_reader *reader);
enum source_worth dwarf_reader_worth(const struct dwarf_reader *reader);
const char *dwarf_reader_debug_link(const struct dwarf_reader *reader);
struct supplement_link dwarf_reader_supplement_link(const struct dwarf_reader *reader);
/* Before the first places are asked for. The supplement must outlive it. */
void dwarf_reader_attach(struct dwarf_reader *reader, struct dwarf_reader *supplement);

const char *dwarf_reader_name(struct dwarf_reader *reader, uint64_t address);
size_t dwarf_reader_places(struct dwarf_reader *reader, uint64_t address,
                           struct source_place places[INLINE_DEPTH_LIMIT]);
void dwarf_reader_checksums(struct dwarf_reader *reader, uint64_t address, struct buffer *sums);
/* Whether places were asked for, and some section could not be read. */
bool dwarf_reader_is_damaged(const struct dwarf_reader *reader);

/* True once for each unit whose functions are in another file, before its places are asked for. */
bool dwarf_reader_lacks_split(struct dwarf_reader *reader, uint64_t address, const char **name,
                              const char **folder);
/* Whether `fd`, which it does not keep, is that file or a package of it. */
bool dwarf_reader_add_split(struct dwarf_reader *reader, uint64_t address, int fd);
