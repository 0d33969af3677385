/* What the tables of a text report have in common. */
#pragma once

#include "common/cli/number_format.h"
#include "common/cli/table.h"
#include "report/analysis/aggregate.h"
#include "report/analysis/overview.h"

#define ROWS_IN_ONE_TABLE 40
#define SHARE_WIDTH 6

struct printing {
    const struct view *view;
    const struct overview *overview;
    struct text_page page;
    unsigned fields;     /* that are worth a column */
    unsigned side_count; /* likewise */
    bool has_bars;
};

/* A duration, or a number of events. */
struct number_text format_weight(const struct view *view, uint64_t weight, enum side side);

/* A bar and a share, a second share if it has a title, and the weights. */
void add_amount_columns(struct table *table, const struct printing *printing, const char *title,
                        const char *second_title);
void add_amount_cells(struct table *table, const struct printing *printing, struct amount amount,
                      const struct amount *second, struct amount whole);
void add_weight_cell(struct table *table, const struct view *view, uint64_t weight, enum side side);

/* Whether a table's shares rest on so few samples that each should show its margin, in points. */
bool needs_margins(const struct view *view, struct amount whole);
void add_margin_column(struct table *table);
void add_margin_cell(struct table *table, const struct view *view, struct amount part,
                     struct amount whole);
/* Those of `fields` that are CODE_FIELDS. `lead` goes before the function. */
void add_code_columns(struct table *table, unsigned fields);
void add_code_cells(struct table *table, unsigned fields, const char *lead,
                    const struct code *code);

/* The rest of the key. */
void add_owner_columns(struct table *table, const struct printing *printing, bool has_ids);
void add_owner_cells(struct table *table, const struct printing *printing,
                     const struct owner *owner, bool has_ids);
/* The same for a heading. The caller frees it. */
char *group_title(const struct printing *printing, const struct aggregate_group *group);
/* These say how many rows a table left out, if any. */
void print_left_out(const struct printing *printing, size_t count, const char *what);
void print_rest(const struct printing *printing, size_t count, struct amount rest,
                struct amount whole);

struct basis;

/* `basis` is NULL unless the view has a base. */
void print_call_tree(const struct printing *printing, const struct basis *basis);
void print_waits(const struct printing *printing, const struct aggregate *aggregate);
void print_annotation(const struct printing *printing);
void print_exits(const struct printing *printing);
/* The total of each event, if the profile has several. */
void print_events(const struct printing *printing);
/* How each domain's time divides, if the view has any. */
void print_domains(const struct printing *printing);
void print_comparison(const struct printing *printing);
