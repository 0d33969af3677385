/* Finds debug files by build ID. A file with another build ID is never used, whatever its name. */
#pragma once

#include "common/array.h"
#include "common/error.h"
#include "report/symbolize/source_map.h"

/* Gets a module's debug file from elsewhere. Returns its path, which the caller owns, or NULL. */
typedef char *debug_fetcher(const uint8_t *build_id, size_t size, const char *module_path);

struct debug_search;

/* `folders` must outlast it, and `fetch` may be NULL. Fails if one of the folders is missing. */
struct debug_search *debug_search_new(const string_list *folders, debug_fetcher *fetch,
                                      struct error *error);
void debug_search_free(struct debug_search *search);
DEFINE_AUTO(debug_search)

/*
 * The first file that is worth what is `wanted`, or else the best that there is, or NULL. It lasts
 * as long as the search. `path` is where the guest had the module: it may be there on the host too.
 * One is fetched only if none at hand is worth what is `needed`.
 */
struct source_map *debug_search_find(struct debug_search *search, const uint8_t *build_id,
                                     size_t size, const char *path, enum source_worth wanted,
                                     enum source_worth needed);
