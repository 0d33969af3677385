#include "report/sheet.h"

#include "common/text.h"
#include "report/tally.h"

struct sheet {
    const struct view *view;
    const struct overview *overview;
    struct amount whole;
};

json_t *sheet_text(const char *text)
{
    AUTO_FREE char *printable = text ? text_printable(text) : NULL;

    return text ? json_string_nocheck(printable) : json_null();
}

json_t *sheet_number(uint64_t number)
{
    return json_integer((json_int_t)MIN(number, INT64_MAX));
}

json_t *sheet_share(double share)
{
    return share < 0 ? json_null() : json_real(share);
}

static json_t *number_if(bool is_known, uint64_t number)
{
    return is_known ? sheet_number(number) : json_null();
}

void sheet_set_clocks(json_t *object, const struct clocks *clocks)
{
    struct testimony steal = clocks->by[WITNESS_STEAL_CLOCK], host = clocks->by[WITNESS_HOST];
    bool knows_host = testimony_share(host) >= 0;

    json_object_set_new(object, "steal_clock_ns",
                        number_if(testimony_share(steal) >= 0, steal.lost));
    json_object_set_new(object, "waiting_ns", number_if(clocks->knows_waiting, clocks->waiting));
    json_object_set_new(object, "throttled_ns",
                        number_if(clocks->knows_waiting || clocks->throttled, clocks->throttled));
    json_object_set_new(object, "host_run_ns", number_if(knows_host, host.ran));
    json_object_set_new(object, "host_delay_ns", number_if(knows_host, host.lost));
    json_object_set_new(object, "host_throttled_ns", number_if(knows_host, clocks->over_quota));
    json_object_set_new(object, "host_delay_share", sheet_share(testimony_share(host)));
}

const char *sheet_weight_key(const struct view *view, enum side side)
{
    static const char *const keys[SAMPLE_KINDS] = {"used_ns", "stolen_ns", "blocked_ns",
                                                   "runnable_ns"};
    enum sample_kind kind = view_kind(view, side);

    return kind == SAMPLE_USED && view->profile->counted_event ? "events" : keys[kind];
}

json_t *sheet_weight(const struct view *view, const struct overview *overview, enum side side,
                     uint64_t weight)
{
    bool is_unknown = view_kind(view, side) == SAMPLE_STOLEN && !overview->has_stolen_column;

    return is_unknown ? json_null() : sheet_number(weight);
}

static void set_owner(json_t *object, struct key key, const struct owner *owner)
{
    if (key.fields & FIELD_LABEL)
        json_object_set_new(object, "label", sheet_text(owner->label));
    if (key.fields & FIELD_HOST)
        json_object_set_new(object, "host", sheet_text(owner->label));
    if (key.fields & FIELD_GUEST)
        json_object_set_new(object, "guest", sheet_text(owner->guest));
    if (key.fields & FIELD_PROCESS) {
        json_object_set_new(object, "pid", sheet_number(owner->pid));
        json_object_set_new(object, "process", sheet_text(owner->process));
    }
    if (key.fields & FIELD_THREAD) {
        json_object_set_new(object, "tid", sheet_number(owner->tid));
        json_object_set_new(object, "thread", sheet_text(owner->thread));
    }
}

static void set_amount(json_t *object, const struct sheet *sheet, const char *prefix,
                       struct amount amount)
{
    char key[32];

    snprintf(key, sizeof(key), "%ssamples", prefix);
    json_object_set_new(object, key, sheet_number(amount.count));
    for (enum side side = 0; side < SIDES; side++) {
        snprintf(key, sizeof(key), "%s%s", prefix, sheet_weight_key(sheet->view, side));
        json_object_set_new(object, key,
                            sheet_weight(sheet->view, sheet->overview, side, amount.weights[side]));
    }
}

static json_t *share(const struct sheet *sheet, struct amount part, struct amount whole)
{
    return json_real(amount_share(sheet->view, part, whole));
}

static void set_guest(json_t *object, const struct sheet *sheet, const char *name)
{
    static const struct overview_guest blank;
    const struct overview_guest *guest = name ? overview_guest(sheet->overview, name) : &blank;
    AUTO_FREE char *culprit = guest->finding ? culprit_text(guest->finding->culprit) : NULL;

    if (!sheet->view->off_cpu && clocks_inside_witness(&guest->clocks) != WITNESS_TICKS &&
        !sheet->view->profile->counted_event)
        json_object_set_new(object, sheet_weight_key(sheet->view, SIDE_OTHER), json_null());
    json_object_set_new(object, "covered_ns", json_integer(guest->covered));
    json_object_set_new(object, "stolen_share", sheet_share(overview_stolen_share(guest)));
    sheet_set_clocks(object, &guest->clocks);
    json_object_set_new(object, "likely_cause", sheet_text(culprit && *culprit ? culprit : NULL));
}

static json_t *group_object(const struct sheet *sheet, const struct group *group)
{
    json_t *object = must_have(json_object());

    set_owner(object, sheet->view->key, &group->owner);
    json_object_set_new(object, "share", share(sheet, group->amount, sheet->whole));
    set_amount(object, sheet, "", group->amount);
    if (sheet->view->key.fields == FIELD_GUEST)
        set_guest(object, sheet, group->owner.guest);
    return object;
}

static json_t *row_object(const struct sheet *sheet, const struct group *group,
                          const struct row *row)
{
    json_t *object = must_have(json_object());
    struct key key = sheet->view->key;

    set_owner(object, key, &group->owner);
    if (key.fields & FIELD_FUNCTION)
        json_object_set_new(object, "function", sheet_text(row->code.function));
    json_object_set_new(object, "module", sheet_text(row->code.module));
    json_object_set_new(object, "share", share(sheet, row->self, sheet->whole));
    set_amount(object, sheet, "", row->self);
    json_object_set_new(object, "total_share", share(sheet, row->total, sheet->whole));
    set_amount(object, sheet, "total_", row->total);
    if (key.fields & FIELD_PROCESS) {
        json_object_set_new(object, "share_of_process", share(sheet, row->self, group->amount));
        json_object_set_new(object, "total_share_of_process",
                            share(sheet, row->total, group->amount));
    }
    return object;
}

json_t *sheet_rows(const struct view *view, const struct overview *overview)
{
    AUTO(tally) struct tally tally = tally_of(view);
    struct sheet sheet = {view, overview, tally.amount};
    uint64_t limit = view->row_limit ?: ALL_ROWS;
    json_t *rows = must_have(json_array());

    ARRAY_EACH (group, &tally.groups) {
        if (!(view->key.fields & CODE_FIELDS) && json_array_size(rows) < limit)
            json_array_append_new(rows, group_object(&sheet, group));
        for (size_t i = 0; i < MIN(group->rows.count, limit); i++)
            json_array_append_new(rows, row_object(&sheet, group, &group->rows.items[i]));
    }
    return rows;
}

json_t *sheet_blank_row(const struct view *view, const struct overview *overview)
{
    struct sheet sheet = {.view = view, .overview = overview};
    struct group group = {0};

    return view->key.fields & CODE_FIELDS ? row_object(&sheet, &group, &(struct row){0})
                                          : group_object(&sheet, &group);
}
