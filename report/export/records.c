#include "report/export/records.h"

#include "common/text.h"
#include "report/analysis/wait_parties.h"
#include "report/export/row_fields.h"

#define PARTIES_LISTED 20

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

    if (view_is_of_exits(view))
        return "exit_ns";
    return kind == SAMPLE_USED && view->profile->counted_event ? "events" : keys[kind];
}

json_t *records_weight(const struct view *view, const struct overview *overview, enum side side,
                       uint64_t weight)
{
    bool is_unknown = view_kind(view, side) == SAMPLE_STOLEN && !overview->has_stolen_column;

    return is_unknown ? json_null() : records_number(weight);
}

void row_set(json_t *object, const char *side, const char *scope, const char *name, json_t *value)
{
    char key[64];

    snprintf(key, sizeof(key), "%s%s%s", side, scope, name);
    json_object_set_new(object, key, value);
}

/* A guest's label is "label", unless there are several. */
static void set_labels(json_t *object, const struct key *key, const struct owner *owner)
{
    size_t of_guests = 0;

    for (size_t i = 0; i < key->label_count; i++)
        of_guests += key->labels[i].source == FROM_GUEST;
    for (size_t i = 0; i < key->label_count; i++) {
        AUTO_FREE char *name = text_printable(key->labels[i].name);
        AUTO_FREE char *label = text_format(of_guests > 1 ? "label:%s" : "label", name);

        json_object_set_new(object, key->labels[i].source == FROM_GUEST ? label : name,
                            records_text(owner->labels[i]));
    }
}

void row_set_owner(json_t *object, const struct key *key, const struct owner *owner)
{
    set_labels(object, key, owner);
    if (key->fields & FIELD_GUEST)
        json_object_set_new(object, "guest", records_text(owner->guest));
    if (key->fields & FIELD_NAME)
        json_object_set_new(object, "name", records_text(owner->process));
    if (key->fields & FIELD_PROCESS) {
        json_object_set_new(object, "pid", records_number(owner->pid));
        json_object_set_new(object, "process", records_text(owner->process));
    }
    if (key->fields & FIELD_THREAD) {
        json_object_set_new(object, "tid", records_number(owner->tid));
        json_object_set_new(object, "thread", records_text(owner->thread));
    }
    if (key->fields & FIELD_WAIT)
        json_object_set_new(object, "contention", json_boolean(!owner->is_uncontended));
}

void row_set_code(json_t *object, unsigned fields, const struct code *code)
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

static json_t *share(const struct records *records, struct amount part, struct amount whole)
{
    return json_real(amount_share(records->view, part, whole));
}

void row_set_amount(json_t *object, const struct records *records, const char *prefix,
                    struct amount amount)
{
    row_set(object, prefix, "", "share", share(records, amount, records->whole));
    row_set(object, prefix, "", "samples", records_number(amount.count));
    if (view_is_of_exits(records->view))
        row_set(object, prefix, "", "exits", records_number(amount.count));
    for (unsigned side = 0; side < view_side_count(records->view); side++)
        row_set(object, prefix, "", records_weight_key(records->view, side),
                records_weight(records->view, records->overview, side, amount.weights[side]));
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

static json_t *party_object(const struct records *of_group, const struct wait_party *party,
                            enum party_role role)
{
    AUTO(array) string_list names = wait_party_stack(of_group->view->profile, party, role);
    json_t *tids = json_array(), *stack = json_array();

    for (size_t i = 0; i < MIN(party->thread_count, PARTY_THREADS_KEPT); i++)
        json_array_append_new(tids, records_number(party->tids[i]));
    while (names.count)
        json_array_append_new(stack, records_text(names.items[--names.count]));

    json_t *object =
        must_have(json_pack("{so so so so so}", party_role_names[role], records_text(party->name),
                            "process", records_text(party->process), "threads",
                            records_number(party->thread_count), "tids", tids, "stack", stack));

    row_set_amount(object, of_group, "", party->amount);
    return object;
}

static void set_parties(json_t *object, struct records of_group,
                        const party_list lists[PARTY_ROLES])
{
    json_object_set_new(
        object, "kind",
        records_text(wait_parties_kind(of_group.view->profile, &lists[PARTY_WAITER])));
    for (enum party_role role = 0; role < PARTY_ROLES; role++) {
        json_t *parties = json_array();

        for (size_t i = 0; i < MIN(lists[role].count, PARTIES_LISTED); i++)
            json_array_append_new(parties, party_object(&of_group, &lists[role].items[i], role));
        row_set(object, "", party_role_names[role], "s", parties);
    }
}

/* `parties` is used if the key has FIELD_WAIT. */
static json_t *group_object(const struct records *records, const struct aggregate_group *group,
                            const party_list *parties)
{
    json_t *object = must_have(json_object());

    row_set_owner(object, &records->view->key, &group->owner);
    row_set_amount(object, records, "", group->amount);
    mark_unknown_steal(object, records, group->owner.guest);
    if (records->view->key.fields == FIELD_GUEST)
        set_guest(object, records, group->owner.guest);
    if (records->view->key.fields & FIELD_WAIT)
        set_parties(object, (struct records){records->view, records->overview, group->amount},
                    parties);
    json_object_set_new(object, "margin", margin(records, group->amount));
    return object;
}

static json_t *row_object(const struct records *records, const struct aggregate_group *group,
                          const struct aggregate_row *row)
{
    json_t *object = must_have(json_object());
    struct key key = records->view->key;

    row_set_owner(object, &key, &group->owner);
    row_set_code(object, key.fields, &row->code);
    row_set_amount(object, records, "", row->self);
    row_set_amount(object, records, "total_", row->total);
    mark_unknown_steal(object, records, group->owner.guest);
    if (key.fields & ~CODE_FIELDS) {
        const char *name = key.fields & FIELD_PROCESS ? "share_of_process" : "share_of_group";

        row_set(object, "", "", name, share(records, row->self, group->amount));
        row_set(object, "", "total_", name, share(records, row->total, group->amount));
    }
    if (key.fields & FIELD_FUNCTION)
        json_object_set_new(object, "kind",
                            records_text(row->code.kind ? row->code.kind->name : NULL));
    json_object_set_new(object, "margin", margin(records, row->self));
    return object;
}

json_t *row_of_branch(const struct records *records, const struct branch *branch)
{
    json_t *object = must_have(json_object());

    json_object_set_new(object, "depth", records_number(branch->depth));
    row_set_code(object, FIELD_FUNCTION | FIELD_MODULE, &branch->code);
    if (records->view->shape != SHAPE_CALLERS)
        row_set_amount(object, records, "", branch->self);
    row_set_amount(object, records, "total_", branch->total);
    return object;
}

static void add_branches(json_t *rows, const struct view *view, const struct overview *overview,
                         uint64_t limit)
{
    AUTO(call_tree) struct call_tree tree = call_tree_of(view, limit, 0, 0);
    struct records records = {view, overview, tree.whole};

    ARRAY_EACH (branch, &tree.branches)
        json_array_append_new(rows, row_of_branch(&records, branch));
}

static void add_table(json_t *rows, const struct view *view, const struct overview *overview,
                      uint64_t limit)
{
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(view);
    AUTO(wait_parties) struct wait_parties parties = wait_parties_of(view, &aggregate);
    struct records records = {view, overview, aggregate.amount};

    ARRAY_EACH (group, &aggregate.groups) {
        const party_list *lists =
            parties.count ? parties.lists[group - aggregate.groups.items] : NULL;

        if (!(view->key.fields & CODE_FIELDS) && json_array_size(rows) < limit)
            json_array_append_new(rows, group_object(&records, group, lists));
        for (size_t i = 0; i < MIN(group->rows.count, limit); i++)
            json_array_append_new(rows, row_object(&records, group, &group->rows.items[i]));
    }
}

json_t *records_rows(const struct view *view, const struct overview *overview)
{
    uint64_t limit = view->row_limit ?: ALL_ROWS;

    if (view->base)
        return comparison_rows(view, overview, limit);
    if (view->annotation)
        return annotation_rows(view, overview);

    json_t *rows = must_have(json_array());

    if (view->shape != SHAPE_TABLE)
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
        return comparison_blank_row(view, overview);
    if (view->annotation)
        return annotation_blank_row(view, overview);
    if (view->shape != SHAPE_TABLE)
        return row_of_branch(&records, &(struct branch){0});
    return view->key.fields & CODE_FIELDS
               ? row_object(&records, &group, &(struct aggregate_row){0})
               : group_object(&records, &group, (party_list[PARTY_ROLES]){0});
}
