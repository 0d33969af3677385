/*
 * The page sums samples itself, since a file has no server to ask about a range or a thread. What
 * it needs to get the figures of `report` is read here from the code that `report` runs.
 * report/page/rules.js describes the keys.
 */
#include "common/cli/number_format.h"
#include "report/analysis/comparison.h"
#include "report/export/page.h"
#include "report/export/records.h"

const char *page_view_key(const struct view *view)
{
    return view_is_off_cpu(view) ? "off_cpu" : "on_cpu";
}

static void add_view(json_t *views, const struct view *view)
{
    json_t *kinds = json_array();

    for (unsigned side = 0; side < view_side_count(view); side++) {
        struct amount unit = {0};

        unit.weights[side] = 1;
        json_array_append_new(kinds, json_pack("{si sb ss?}", "kind", view_kind(view, side),
                                               "in_shares", amount_weight(view, unit) > 0, "frame",
                                               view_side_frame(view, side)));
    }
    json_object_set_new(views, page_view_key(view), kinds);
}

void page_write_rules(FILE *out)
{
    json_t *views = json_object(), *ranking = json_array(), *units = json_array();
    AUTO(profile) struct profile *any = profile_new(NULL, TIME_STEP_NONE);

    add_view(views, &(struct view){any, .time = VIEW_ON_CPU});
    add_view(views, &(struct view){any, .time = VIEW_OFF_CPU});
    TABLE_EACH (key, change_ranking)
        json_array_append_new(ranking, json_string(key->name));
    TABLE_EACH (unit, duration_units)
        json_array_append_new(units, json_pack("{ss sI sf}", "name", unit->name, "length",
                                               (json_int_t)unit->length, "below", unit->below));

    json_auto_t *rules = must_have(
        json_pack("{so ss ss si so sf sf so}", "views", views, "unknown_frame", UNKNOWN_FRAME,
                  "truncated_frame", TRUNCATED_FRAME, "significance", SIGNIFICANCE,
                  "change_ranking", ranking, "notable_steal_share", NOTABLE_STEAL_SHARE,
                  "notable_truncated_share", NOTABLE_TRUNCATED_SHARE, "duration_units", units));

    json_dumpf(rules, out, JSON_COMPACT);
}
