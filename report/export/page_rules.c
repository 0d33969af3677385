/*
 * The page sums samples itself, since a file has no server to ask about a range or a thread. What
 * it needs to get the figures of `report` is read here from the code that `report` runs.
 * report/page/rules.js describes the keys.
 */
#include "common/cli/number_format.h"
#include "common/clock.h"
#include "report/analysis/comparison.h"
#include "report/analysis/domain_time.h"
#include "report/export/page.h"
#include "report/export/records.h"
#include "report/profile/unsampled.h"

#include <time.h>

/* The years 2010 to 2059, in seconds since 1970. No zone changes twice in a week. */
#define ZONE_START 1262304000
#define ZONE_END 2840140800
#define ZONE_STRIDE (7 * DAY / SECOND)

const char *page_view_key(const struct view *view)
{
    return view->time == VIEW_WALL ? "wall" : view_is_off_cpu(view) ? "off_cpu" : "on_cpu";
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

static struct tm local_time(time_t time)
{
    struct tm local = {0};

    localtime_r(&time, &local);
    return local;
}

/* The first second with another offset from UTC than at `before`, if there is one by `after`. */
static time_t find_zone_change(time_t before, time_t after)
{
    long offset = local_time(before).tm_gmtoff;

    while (after - before > 1) {
        time_t middle = before + (after - before) / 2;

        *(local_time(middle).tm_gmtoff == offset ? &before : &after) = middle;
    }
    return after;
}

/* The page tells time in the zone that findings are worded in, and that --since is read in. */
static json_t *zone_periods(void)
{
    json_t *periods = json_array();
    long offset = 0;

    tzset();
    for (time_t time = ZONE_START; time < ZONE_END; time += ZONE_STRIDE) {
        struct tm local = local_time(time);

        if (time > ZONE_START && local.tm_gmtoff == offset)
            continue;

        json_int_t start = time > ZONE_START ? find_zone_change(time - ZONE_STRIDE, time) : 0;

        offset = local.tm_gmtoff;
        json_array_append_new(periods, json_pack("{sI sI so}", "start", 1000 * start, "offset",
                                                 1000 * (json_int_t)offset, "name",
                                                 records_text(local.tm_zone)));
    }
    return periods;
}

void page_write_rules(FILE *out)
{
    json_t *views = json_object(), *ranking = json_array(), *units = json_array();
    json_t *parts = json_array();
    AUTO(profile) struct profile *any = profile_new(NULL, TIME_STEP_NONE);

    add_view(views, &(struct view){any, .time = VIEW_ON_CPU});
    add_view(views, &(struct view){any, .time = VIEW_OFF_CPU});
    add_view(views, &(struct view){any, .time = VIEW_WALL});
    TABLE_EACH (key, change_ranking)
        json_array_append_new(ranking, json_string(key->name));
    TABLE_EACH (part, domain_part_names)
        json_array_append_new(parts, json_pack("{ss ss}", "key", part->key, "title", part->title));
    TABLE_EACH (unit, duration_units)
        json_array_append_new(units, json_pack("{ss sI sf}", "name", unit->name, "length",
                                               (json_int_t)unit->length, "below", unit->below));

    json_auto_t *rules = must_have(
        json_pack("{so so so ss ss ss si so sf sf so}", "views", views, "domain_parts", parts,
                  "zone", zone_periods(), "unsampled_module", UNSAMPLED_MODULE, "unknown_frame",
                  UNKNOWN_FRAME, "truncated_frame", TRUNCATED_FRAME, "significance", SIGNIFICANCE,
                  "change_ranking", ranking, "notable_steal_share", NOTABLE_STEAL_SHARE,
                  "notable_truncated_share", NOTABLE_TRUNCATED_SHARE, "duration_units", units));

    json_dumpf(rules, out, JSON_COMPACT);
}
