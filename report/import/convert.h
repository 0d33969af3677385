/*
 * Makes recordings of other profilers' files: pprof, folded stacks, `perf script` text and
 * perf.data, packed with gzip or not. They are told apart by their contents. A command does this
 * once, and from there on their samples take the path of all others.
 */
#pragma once

#include "common/array.h"
#include "proto/recording.h"

typedef ARRAY(struct recording_source) recording_source_list;

/*
 * `source` comes with only its path. A recording stays where it is, and so does a file that cannot
 * be opened, for its reader to say why. With `is_read_again`, one from a pipe is kept in memory.
 */
bool convert_source(struct recording_source *source, bool is_read_again, struct error *error);
/* Appends a source for each path. A local list can be declared AUTO(sources). */
bool convert_sources(const char *const *paths, size_t count, bool is_read_again,
                     recording_source_list *sources, struct error *error);
void sources_release(recording_source_list *sources);
#define sources_auto sources_release
