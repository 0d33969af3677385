#include "report/export/records.h"

#include "common/text.h"
#include "report/analysis/call_tree.h"
#include "report/analysis/comparison.h"

struct records {
    const struct view *view;
    const struct overview *overview;
    struct amount whole;
};

json_t *records_text(const char *text)
{
    AUTO_FREE char *printable = text ? text_printable(text) : NULL;

    return text ? json_string_nocheck(printable) : json_null();
}

json_t *records_number(uint64_t number)
{
    return json_integer((json_int_t)MIN(number, INT64_MAX));
}

json_t *records_share(double share)
{
    return share < 0 ? json_null() : json_real(share);
}

static json_t *number_if(bool is_known, uint64_t number)
{
    return is_known ? records_number(number) : json_null();
}

void records_set_clocks(json_t *object, const struct clocks *clocks)
{
    struct steal_time steal = clocks->by[STEAL_SOURCE_GUEST_CLOCK],
                      host = clocks->by[STEAL_SOURCE_HOST];
    bool knows_host = steal_time_share(host) >= 0;

    json_object_set_new(object, "steal_clock_ns",
                        number_if(steal_time_share(steal) >= 0, steal.lost));
    json_object_set_new(object, "waiting_ns", number_if(clocks->knows_waiting, clocks->waiting));
    json_object_set_new(object, "throttled_ns",
                        number_if(clocks->knows_waiting || clocks->throttled, clocks->throttled));
    json_object_set_new(object, "host_run_ns", number_if(knows_host, host.ran));
    json_object_set_new(object, "host_delay_ns", number_if(knows_host, host.lost));
    json_object_set_new(object, "host_throttled_ns", number_if(knows_host, clocks->over_quota));
    json_object_set_new(object, "host_delay_share", records_share(steal_time_share(host)));
}

const char *records_weight_key(const struct view *view, enum side side)
{
    static const char *const keys[SAMPLE_KINDS] = {"used_ns", "stolen_ns", "blocked_ns",
                                                   "runnable_ns"};
    enum sample_kind kind = view_kind(view, side);

    return kind == SAMPLE_USED && view->profile->counted_event ? "events" : keys[kind];
}

json_t *records_weight(const struct view *view, const struct overview *overview, enum side side,
                       uint64_t weight)
{
    bool is_unknown = view_kind(view, side) == SAMPLE_STOLEN && !overview->has_stolen_column;

    return is_unknown ? json_null() : records_number(weight);
}

static void set_owner(json_t *object, struct key key, const struct owner *owner)
{
    if (key.fields & LABEL_FIELDS)
        json_object_set_new(object, key.fields & FIELD_LABEL ? "label" : key.label,
                            records_text(owner->label));
    if (key.fields & FIELD_GUEST)
        json_object_set_new(object, "guest", records_text(owner->guest));
    if (key.fields & FIELD_PROCESS) {
        json_object_set_new(object, "pid", records_number(owner->pid));
        json_object_set_new(object, "process", records_text(owner->process));
    }
    if (key.fields & FIELD_THREAD) {
        json_object_set_new(object, "tid", records_number(owner->tid));
        json_object_set_new(object, "thread", records_text(owner->thread));
    }
}

static void set_code(json_t *object, unsigned fields, const struct code *code)
{
    if (fields & FIELD_FUNCTION)
        json_object_set_new(object, "function", records_text(code->function));
    if (fields & FIELD_LINE) {
        json_object_set_new(object, "file", records_text(code->file));
        json_object_set_new(object, "line", number_if(code->line, code->line));
    }
    if (fields & FIELD_MODULE)
        json_object_set_new(object, "module", records_text(code->module));
}

static void set_amount(json_t *object, const struct records *records, const char *prefix,
                       struct amount amount)
{
    char key[32];

    snprintf(key, sizeof(key), "%ssamples", prefix);
    json_object_set_new(object, key, records_number(amount.count));
    for (enum side side = 0; side < SIDES; side++) {
        snprintf(key, sizeof(key), "%s%s", prefix, records_weight_key(records->view, side));
        json_object_set_new(
            object, key,
            records_weight(records->view, records->overview, side, amount.weights[side]));
    }
}

static json_t *share(const struct records *records, struct amount part, struct amount whole)
{
    return json_real(amount_share(records->view, part, whole));
}

static json_t *margin(const struct records *records, struct amount part)
{
    if (!amount_has_margin(records->view, part))
        return json_null();
    return json_real(amount_margin(records->view, part, records->whole));
}

/* Among guests whose ticks were checked, the rows of one whose were not must not read as zero. */
static void mark_unknown_steal(json_t *object, const struct records *records,
                               const char *guest_name)
{
    static const char *const keys[] = {"stolen_ns", "total_stolen_ns"};
    const struct overview_guest *guest =
        guest_name ? overview_guest(records->overview, guest_name) : NULL;

    if (!guest || records->view->profile->counted_event ||
        clocks_inside_steal_source(&guest->clocks) == STEAL_SOURCE_TICKS)
        return;
    TABLE_EACH (key, keys)
        if (json_object_get(object, *key))
            json_object_set_new(object, *key, json_null());
}

static void set_guest(json_t *object, const struct records *records, const char *name)
{
    static const struct overview_guest blank;
    const struct overview_guest *guest = name ? overview_guest(records->overview, name) : &blank;
    AUTO_FREE char *cause = guest->finding ? steal_cause_text(guest->finding->cause) : NULL;

    json_object_set_new(object, "covered_ns", json_integer(guest->covered));
    json_object_set_new(object, "stolen_share", records_share(overview_stolen_share(guest)));
    records_set_clocks(object, &guest->clocks);
    json_object_set_new(object, "likely_cause", records_text(cause && *cause ? cause : NULL));
}

static json_t *group_object(const struct records *records, const struct aggregate_group *group)
{
    json_t *object = must_have(json_object());

    set_owner(object, records->view->key, &group->owner);
    json_object_set_new(object, "share", share(records, group->amount, records->whole));
    set_amount(object, records, "", group->amount);
    mark_unknown_steal(object, records, group->owner.guest);
    if (records->view->key.fields == FIELD_GUEST)
        set_guest(object, records, group->owner.guest);
    json_object_set_new(object, "margin", margin(records, group->amount));
    return object;
}

static json_t *row_object(const struct records *records, const struct aggregate_group *group,
                          const struct aggregate_row *row)
{
    json_t *object = must_have(json_object());
    struct key key = records->view->key;

    set_owner(object, key, &group->owner);
    set_code(object, key.fields, &row->code);
    json_object_set_new(object, "share", share(records, row->self, records->whole));
    set_amount(object, records, "", row->self);
    json_object_set_new(object, "total_share", share(records, row->total, records->whole));
    set_amount(object, records, "total_", row->total);
    mark_unknown_steal(object, records, group->owner.guest);
    if (key.fields & FIELD_PROCESS) {
        json_object_set_new(object, "share_of_process", share(records, row->self, group->amount));
        json_object_set_new(object, "total_share_of_process",
                            share(records, row->total, group->amount));
    }
    if (key.fields & FIELD_FUNCTION)
        json_object_set_new(object, "kind",
                            records_text(row->code.kind ? row->code.kind->name : NULL));
    json_object_set_new(object, "margin", margin(records, row->self));
    return object;
}

static json_t *branch_object(const struct records *records, const struct branch *branch)
{
    json_t *object = must_have(json_object());

    json_object_set_new(object, "depth", records_number(branch->depth));
    set_code(object, FIELD_FUNCTION | FIELD_MODULE, &branch->code);
    if (records->view->shape != SHAPE_CALLERS) {
        json_object_set_new(object, "share", share(records, branch->self, records->whole));
        set_amount(object, records, "", branch->self);
    }
    json_object_set_new(object, "total_share", share(records, branch->total, records->whole));
    set_amount(object, records, "total_", branch->total);
    return object;
}

/* `layouts` has one for each side. */
static json_t *change_object(const struct records *layouts, const struct row_change *change)
{
    const struct records *before = &layouts[COMPARISON_BASE], *after = &layouts[COMPARISON_CURRENT];
    struct key key = after->view->key;
    json_t *object = must_have(json_object());

    set_owner(object, key, &change->owner);
    json_object_del(object, "pid");
    json_object_del(object, "tid");
    if (key.fields != FIELD_GUEST)
        json_object_del(object, "guest");
    set_code(object, key.fields, &change->code);
    json_object_set_new(object, "change", json_real(change->shift));
    json_object_set_new(object, "noise", json_boolean(change->is_noise));
    json_object_set_new(object, "base_share",
                        share(before, change->self[COMPARISON_BASE], before->whole));
    set_amount(object, before, "base_", change->self[COMPARISON_BASE]);
    json_object_set_new(object, "share",
                        share(after, change->self[COMPARISON_CURRENT], after->whole));
    set_amount(object, after, "", change->self[COMPARISON_CURRENT]);
    if (key.fields & CODE_FIELDS)
        json_object_set_new(object, "total_change", json_real(change->total_shift));
    return object;
}

static void add_changes(json_t *rows, const struct view *view, const struct overview *overview,
                        uint64_t limit)
{
    struct view base = view_of_base(view);
    AUTO(overview) struct overview before = overview_of(&base);
    AUTO(comparison) struct comparison comparison = comparison_of(view);
    struct records layouts[COMPARISON_SIDES] = {
        {&base, &before, comparison.whole[COMPARISON_BASE]},
        {view, overview, comparison.whole[COMPARISON_CURRENT]}};

    for (size_t i = 0; i < MIN(comparison.changes.count, limit); i++)
        json_array_append_new(rows, change_object(layouts, &comparison.changes.items[i]));
}

static void add_branches(json_t *rows, const struct view *view, const struct overview *overview,
                         uint64_t limit)
{
    AUTO(call_tree) struct call_tree tree = call_tree_of(view, limit, 0);
    struct records records = {view, overview, tree.whole};

    ARRAY_EACH (branch, &tree.branches)
        json_array_append_new(rows, branch_object(&records, branch));
}

static void add_table(json_t *rows, const struct view *view, const struct overview *overview,
                      uint64_t limit)
{
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(view);
    struct records records = {view, overview, aggregate.amount};

    ARRAY_EACH (group, &aggregate.groups) {
        if (!(view->key.fields & CODE_FIELDS) && json_array_size(rows) < limit)
            json_array_append_new(rows, group_object(&records, group));
        for (size_t i = 0; i < MIN(group->rows.count, limit); i++)
            json_array_append_new(rows, row_object(&records, group, &group->rows.items[i]));
    }
}

json_t *records_rows(const struct view *view, const struct overview *overview)
{
    uint64_t limit = view->row_limit ?: ALL_ROWS;
    json_t *rows = must_have(json_array());

    if (view->base)
        add_changes(rows, view, overview, limit);
    else if (view->shape != SHAPE_TABLE)
        add_branches(rows, view, overview, limit);
    else
        add_table(rows, view, overview, limit);
    return rows;
}

json_t *records_blank_row(const struct view *view, const struct overview *overview)
{
    struct records records = {.view = view, .overview = overview};
    struct aggregate_group group = {0};

    if (view->base)
        return change_object((struct records[COMPARISON_SIDES]){records, records},
                             &(struct row_change){0});
    if (view->shape != SHAPE_TABLE)
        return branch_object(&records, &(struct branch){0});
    return view->key.fields & CODE_FIELDS ? row_object(&records, &group, &(struct aggregate_row){0})
                                          : group_object(&records, &group);
}
