/* What records.c and comparison_records.c make their rows of. */
#pragma once

#include "report/analysis/call_tree.h"
#include "report/export/records.h"

struct records {
    const struct view *view;
    const struct overview *overview;
    struct amount whole;
};

/* The key is the three texts joined. Takes `value`. */
void row_set(json_t *object, const char *side, const char *scope, const char *name, json_t *value);
void row_set_owner(json_t *object, const struct key *key, const struct owner *owner);
void row_set_code(json_t *object, unsigned fields, const struct code *code);
/* Its share, samples and weights. */
void row_set_amount(json_t *object, const struct records *records, const char *prefix,
                    struct amount amount);
json_t *row_of_branch(const struct records *records, const struct branch *branch);

json_t *annotation_rows(const struct view *view, const struct overview *overview);
json_t *annotation_blank_row(const struct view *view, const struct overview *overview);

json_t *comparison_rows(const struct view *view, const struct overview *overview, uint64_t limit);
json_t *comparison_blank_row(const struct view *view, const struct overview *overview);
