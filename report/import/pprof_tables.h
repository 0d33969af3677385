/* What a pprof profile's samples refer to: its strings, mappings, functions and locations. */
#pragma once

#include "report/import/foreign_profile.h"
#include "report/import/pprof_fields.h"

struct pprof_mapping {
    uint64_t start, offset;
    uint32_t path, build_id;
};

struct pprof_function {
    uint32_t name, file;
};

/* Starts with only `profile` set. Entries are in the order that their ids are numbered in. */
struct pprof_tables {
    struct foreign_profile *profile;
    ARRAY(uint32_t) texts; /* by the number of the string */
    struct intern mapping_ids, function_ids, location_ids;
    ARRAY(struct pprof_mapping) mappings;
    ARRAY(struct pprof_function) functions;
    ARRAY(uint32_t) location_ends; /* where each one's frames stop */
    frame_list frames;
    size_t unnamed_locations;
    uint64_t expanded; /* bytes of the names and stacks that references have stood for so far */
    const char *fault; /* the first thing that was found wrong, or NULL */
};

void pprof_tables_release(struct pprof_tables *tables);

/* All of these set `fault` for what is malformed, and go on with nothing in its place. */

/* Fails only for want of memory, or as pprof_tables_check_expansion() does. */
bool pprof_tables_read(struct pprof_tables *tables, struct cursor message, struct error *error);
struct pprof_numbers pprof_tables_numbers(struct pprof_tables *tables, struct cursor message);
uint32_t pprof_tables_text(struct pprof_tables *tables, uint64_t string);
/* Appends the frames of a location, innermost first. */
void pprof_tables_add_frames(struct pprof_tables *tables, uint64_t id, frame_list *frames);
/* Fails if there are too many of those bytes for a message of that size. */
bool pprof_tables_check_expansion(const struct pprof_tables *tables, size_t size,
                                  struct error *error);
void pprof_tables_fault(struct pprof_tables *tables, const char *fault);
