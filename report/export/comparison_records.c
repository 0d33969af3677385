/* The rows and the summary of a comparison, as named values. */
#include "report/analysis/call_tree.h"
#include "report/analysis/comparison.h"
#include "report/export/row_fields.h"

#include "common/clock.h"

/* Both sides, for the fields that each has. */
struct compared_rows {
    struct view base;
    struct overview base_overview;
    struct records sides[COMPARISON_SIDES];
    struct view judged;
    struct comparison comparison;
};

static void compared_rows_auto(struct compared_rows *rows)
{
    overview_release(&rows->base_overview);
    comparison_release(&rows->comparison);
}

static void compare(struct compared_rows *rows, const struct view *view,
                    const struct overview *overview)
{
    const struct basis_side *sides = rows->comparison.basis.sides;

    rows->base = view_of_base(view);
    rows->base_overview = overview_of(&rows->base);
    rows->judged = comparison_view(view);
    rows->comparison = comparison_of(&rows->judged);
    rows->sides[COMPARISON_BASE] =
        (struct records){&rows->base, &rows->base_overview, sides[COMPARISON_BASE].whole};
    rows->sides[COMPARISON_CURRENT] =
        (struct records){view, overview, sides[COMPARISON_CURRENT].whole};
}

/* Times are in seconds, and so a rate is for each second. */
static json_t *value_of(const struct compared_rows *rows, double value)
{
    const struct view *view = &rows->judged;
    bool is_time = view->time != VIEW_ON_CPU || !view->profile->counted_event;

    if (rows->comparison.basis.kind == BASIS_TIME)
        return json_real(is_time ? value / SECOND : value);
    return json_real(rows->comparison.basis.kind == BASIS_CORES && !is_time ? value * SECOND
                                                                            : value);
}

static void set_gain(json_t *object, const struct compared_rows *rows, const char *prefix,
                     struct gain gain)
{
    double before = gain.values[COMPARISON_BASE];

    row_set(object, "base_", prefix, "value", value_of(rows, before));
    row_set(object, "", prefix, "value", value_of(rows, gain.values[COMPARISON_CURRENT]));
    row_set(object, "", prefix, "gain", value_of(rows, gain_size(gain)));
    row_set(object, "", prefix, "growth",
            before ? json_real(gain_size(gain) / before) : json_null());
    row_set(object, "", prefix, "gain_is_noise", json_boolean(gain.is_noise));
}

static json_t *change_object(const struct compared_rows *rows, const struct row_change *change)
{
    const struct records *before = &rows->sides[COMPARISON_BASE], *after = before + 1;
    const struct key *key = &after->view->key;
    json_t *object = must_have(json_object());

    row_set_owner(object, key, &change->owner);
    json_object_del(object, "pid");
    json_object_del(object, "tid");
    if (key->fields & FIELD_PROCESS)
        json_object_del(object, "guest");
    row_set_code(object, key->fields, &change->code);
    json_object_set_new(object, "change", json_real(change->shift));
    json_object_set_new(object, "noise", json_boolean(change->is_noise));
    row_set_amount(object, before, "base_", change->self[COMPARISON_BASE]);
    row_set_amount(object, after, "", change->self[COMPARISON_CURRENT]);
    if (key->fields & CODE_FIELDS)
        json_object_set_new(object, "total_change", json_real(change->total_shift));
    set_gain(object, rows, "", change->self_gain);
    if (key->fields & CODE_FIELDS)
        set_gain(object, rows, "total_", change->total_gain);
    if (rows->judged.has_limit)
        json_object_set_new(
            object, "over_limit",
            json_boolean(change_exceeds_limit(&rows->judged, &rows->comparison, change)));
    return object;
}

static json_t *compared_branch(const struct compared_rows *rows, const struct branch *branch)
{
    const struct view *view = rows->sides[COMPARISON_CURRENT].view;
    json_t *object = row_of_branch(&rows->sides[COMPARISON_CURRENT], branch);

    row_set_amount(object, &rows->sides[COMPARISON_BASE], "base_total_", branch->base_total);
    if (view->shape != SHAPE_CALLERS)
        set_gain(object, rows, "",
                 gain_of_amounts(view, &rows->comparison.basis, branch->base_self, branch->self));
    set_gain(object, rows, "total_",
             gain_of_amounts(view, &rows->comparison.basis, branch->base_total, branch->total));
    return object;
}

json_t *comparison_rows(const struct view *view, const struct overview *overview, uint64_t limit)
{
    AUTO(compared_rows) struct compared_rows rows;
    AUTO(call_tree) struct call_tree tree = {0};
    json_t *list = must_have(json_array());

    compare(&rows, view, overview);
    if (view->shape != SHAPE_TABLE)
        tree = call_tree_of(view, limit, 0, basis_scale(&rows.comparison.basis));
    ARRAY_EACH (branch, &tree.branches)
        json_array_append_new(list, compared_branch(&rows, branch));
    for (size_t i = 0; view->shape == SHAPE_TABLE && i < MIN(rows.comparison.changes.count, limit);
         i++)
        json_array_append_new(list, change_object(&rows, &rows.comparison.changes.items[i]));
    return list;
}

json_t *comparison_blank_row(const struct view *view, const struct overview *overview)
{
    struct compared_rows rows = {
        .sides = {{view, .overview = overview}, {view, .overview = overview}},
        .judged = *view,
        .comparison.basis.sides = {{.extent = 1}, {.extent = 1}}};

    return view->shape == SHAPE_TABLE ? change_object(&rows, &(struct row_change){0})
                                      : compared_branch(&rows, &(struct branch){0});
}

void comparison_set_summary(json_t *report, const struct view *view,
                            const struct overview *overview)
{
    AUTO(compared_rows) struct compared_rows rows;

    compare(&rows, view, overview);

    const struct basis *basis = &rows.comparison.basis;
    AUTO_FREE char *verdict = comparison_verdict(&rows.judged, &rows.comparison);
    json_t *summary = must_have(json_pack("{ss}", "measure", basis_kind_names[basis->kind]));

    set_gain(summary, &rows, "", rows.comparison.whole);
    for (enum comparison_side side = 0; side < COMPARISON_SIDES; side++) {
        const char *prefix = side == COMPARISON_BASE ? "base_" : "";

        row_set(summary, prefix, "", "runs", records_number(basis->sides[side].run_count));
        row_set(summary, prefix, "", "elapsed_ns",
                records_number((uint64_t)basis->sides[side].elapsed));
    }
    json_object_set_new(summary, "has_spread", json_boolean(basis_has_spread(basis)));
    json_object_set_new(summary, "over_limit",
                        view->has_limit ? json_boolean(verdict) : json_null());
    json_object_set_new(summary, "verdict", records_text(verdict));
    json_object_set_new(report, "base", json_summary(&rows.base, &rows.base_overview));
    json_object_set_new(report, "comparison", summary);
}
