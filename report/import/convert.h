/*
 * Makes recordings of other profilers' files: pprof, folded stacks, `perf script` text and
 * perf.data, packed with gzip or not. They are told apart by their contents. A command does this
 * once, and from there on their samples take the path of all others.
 */
#pragma once

#include "common/array.h"
#include "proto/recording.h"

typedef ARRAY(struct recording_source) recording_source_list;

struct conversion {
    bool is_read_again; /* so a recording from a pipe is kept in memory */
    bool needs_lines;   /* which perf takes long to find */
};

/*
 * `source` comes with only its path. A recording stays where it is, and so does a file that cannot
 * be opened, for its reader to say why.
 */
bool convert_source(struct recording_source *source, struct conversion how, struct error *error);
/* Appends a source for each path. A local list can be declared AUTO(sources). */
bool convert_sources(const char *const *paths, size_t count, struct conversion how,
                     recording_source_list *sources, struct error *error);
void sources_release(recording_source_list *sources);
#define sources_auto sources_release
