/* A view's rows as named values: what JSON and CSV have in common. */
#pragma once

#include "report/analysis/overview.h"

#include <jansson.h>

/* All that a report's JSON has but its rows. */
json_t *json_summary(const struct view *view, const struct overview *overview);

/* Adds "base" and "comparison" to that, for a view that has a base. */
void comparison_set_summary(json_t *report, const struct view *view,
                            const struct overview *overview);

/* A list of objects with the same keys, in the same order. */
json_t *records_rows(const struct view *view, const struct overview *overview);
/* An object with those keys, also when there are no rows. */
json_t *records_blank_row(const struct view *view, const struct overview *overview);

/* Escaped as for a terminal, since JSON cannot hold every byte; null for NULL. */
json_t *records_text(const char *text);
json_t *records_number(uint64_t number);
/* Null for SHARE_UNKNOWN. */
json_t *records_share(double share);
/* Sets what the guest's kernel and the host measured: null where they did not. */
void records_set_clocks(json_t *object, const struct clocks *clocks);
/* The name and the value of a weight on one side: "used_ns", "events", "blocked_ns" and so on. */
const char *records_weight_key(const struct view *view, enum side side);
json_t *records_weight(const struct view *view, const struct overview *overview, enum side side,
                       uint64_t weight);
/* What may be wrong with an annotation's source, as texts. */
json_t *annotation_warnings(const struct annotation *annotation);
