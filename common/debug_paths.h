/* Where a separate debug file may be, in the order in which GDB looks. */
#pragma once

#include "common/array.h"

struct debug_query {
    const uint8_t *build_id;
    size_t build_id_size;
    const char *path;           /* of the stripped file */
    const char *link;           /* the name in its .gnu_debuglink, or NULL */
    const string_list *folders; /* to try before the system's, or NULL */
};

/* Returns whether the file at `path` ends the search. Whose file it is, is for this to check. */
typedef bool debug_path_visitor(void *context, const char *path);

/* Returns whether `visit` ended the search. */
bool debug_paths_visit(const struct debug_query *query, debug_path_visitor *visit, void *context);
