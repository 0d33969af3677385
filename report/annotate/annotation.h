/* The time of a function by line of its source, and by instruction. */
#pragma once

#include "report/analysis/amount.h"

/* A line or an instruction. */
struct annotated_row {
    uint64_t address;
    const char *file; /* of an instruction; NULL if unknown */
    uint32_t line;    /* 0 if unknown */
    uint32_t stack;   /* one whose innermost frame is here; 0 if no sample was */
    char *text;       /* NULL if it could not be had */
    struct amount self, total;
    bool follows_gap; /* the rows before it were left out */
};

typedef ARRAY(struct annotated_row) annotated_rows;

/* The part of one build of a function that is in one source file. That is mostly all of it. */
struct function_listing {
    uint32_t function, module;
    const char *file;    /* as it was recorded; NULL if unknown */
    uint32_t start_line; /* of its declaration; 0 if unknown */
    int64_t started;     /* by when the oldest process that ran it had read its code */
    struct amount self, total;
    annotated_rows lines, instructions; /* in order */

    char *source_path; /* that the lines were read from, or NULL */
    bool has_changed;  /* or may have, since the program was built or started */
    ARRAY(char *) warnings;
};

struct annotation {
    ARRAY(struct function_listing) listings; /* by total, the largest first */
    size_t listings_left_out;
    struct amount whole; /* of the view */
    bool has_instructions;
};

/*
 * Gets a build's source file from elsewhere, or with a `file` of NULL its executable. Returns the
 * path, which the caller owns, or NULL.
 */
typedef char *source_fetcher(const uint8_t *build_id, size_t size, const char *module_path,
                             const char *file);

struct annotate_request {
    const char *pattern;
    bool wants_instructions;
    string_list source_folders, debug_folders;
    bool keeps_to_folders; /* so no file is read at the path that a profile has */
    source_fetcher *fetch; /* or NULL */
};

/* Fails if no function matches, or a folder is missing. The profile must have been given lines. */
struct annotation *annotation_new(const struct view *view, const struct annotate_request *request,
                                  struct error *error);
void annotation_free(struct annotation *annotation);
DEFINE_AUTO(annotation)

/* For the parts that fill in a listing. */
void listing_warn(struct function_listing *listing, const char *format, ...) PRINTF_LIKE(2, 3);
