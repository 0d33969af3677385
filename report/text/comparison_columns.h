/* The figures of both sides and their difference, in a table or a tree. */
#pragma once

#include "report/analysis/basis.h"
#include "report/text/columns.h"

/* A duration, a count, a number of cores or a share. */
struct number_text format_value(const struct view *view, enum basis_kind kind, double value);

void add_gain_columns(struct table *table, enum basis_kind kind);
void add_gain_cells(struct table *table, const struct view *view, enum basis_kind kind,
                    struct gain gain, const struct amount amounts[COMPARISON_SIDES]);
/* What follows a format_value() in a sentence; it may be empty. */
const char *value_unit(const struct view *view, enum basis_kind kind);
