/* Which file of this machine's may be shown for the path that a profile has. */
#pragma once

#include "report/annotate/annotation.h"
#include "report/annotate/source_file.h"

struct source_query {
    const char *path;
    const char *name; /* the function's, as its source would spell it; NULL if it has none there */
    bool is_from_debug_file; /* otherwise the samples brought the path, and it is a guest's word */
    bool was_recorded_here;
};

/* In those of the user's choosing. The code is ENOENT if it is in none of them. */
struct source_file *source_search_folders(const char *path, const string_list *folders,
                                          struct error *error);
/* At the path itself, if that can be trusted. The code is ENOENT if nothing is there. */
struct source_file *source_search_recorded(const struct source_query *query, struct error *error);

/* The first line that has that name as a word, or 0. */
uint32_t source_first_mention(const struct source_file *file, const char *name);
bool line_mentions(const char *line, const char *name);
bool is_name_character(char character);
