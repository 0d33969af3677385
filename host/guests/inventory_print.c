#include "host/guests/inventory.h"

#include "common/cli/table.h"
#include "common/terminal.h"
#include "common/text.h"
#include "report/export/records.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>

#define NAMES_IN_COMMAND 4

static void add_lacks(json_t *guest, const char *name, const lack_list *lacks)
{
    ARRAY_EACH (each, lacks) {
        const struct lack *lack = *each;
        AUTO_FREE char *remedy = lack_remedy(lack, &name, 1);
        AUTO_FREE char *whole = text_format("%s: %s%s%s", lack->problem, remedy,
                                            lack->xml ? ": " : "", lack->xml ?: "");

        json_array_append_new(json_object_get(guest, "remedies"), sheet_text(whole));
        json_array_append_new(json_object_get(guest, "lacks"), json_string(lack->key));
    }
}

static json_t *agent_json(const Virtprof__Peer *agent)
{
    if (!agent)
        return json_null();
    /* clang-format off */
    return json_pack(
        "{so so so so so sb so so}",
        "transport", sheet_text(agent->transport),
        "identity", sheet_text(agent->identity),
        "hostname", sheet_text(agent->hostname),
        "platform", sheet_text(agent->platform),
        "version", sheet_text(agent->agent_version),
        "allows_control", agent->allows_control,
        "samples", sheet_number(agent->samples),
        "lost", sheet_number(agent->lost_samples));
    /* clang-format on */
}

json_t *inventory_json(const struct inventory *inventory)
{
    json_t *list = must_have(json_array());

    ARRAY_EACH (entry, &inventory->entries) {
        /* clang-format off */
        json_t *guest = must_have(json_pack(
            "{so ss sb so so ss? s[] s[]}",
            "name", sheet_text(entry->name),
            "state", entry->state,
            "is_domain", entry->is_domain,
            "agent", agent_json(entry->agent),
            "sampler", sheet_text(entry->sampler),
            "last_heard", entry->last_heard ? moment_iso_text(entry->last_heard).text : NULL,
            "lacks",
            "remedies"));
        /* clang-format on */

        add_lacks(guest, entry->name, &entry->lacks);
        if (entry->is_domain)
            add_lacks(guest, entry->name, &inventory->host_lacks);
        json_array_append_new(list, guest);
    }
    return list;
}

void inventory_print_json(const struct inventory *inventory, FILE *out)
{
    json_auto_t *list = inventory_json(inventory);

    json_dumpf(list, out, JSON_INDENT(2));
    putc('\n', out);
}

static char *age_text(int64_t moment)
{
    static const struct {
        int64_t size;
        const char *name;
    } units[] = {{DAY, "days"}, {HOUR, "hours"}, {MINUTE, "min"}};
    int64_t age = MAX(clock_wall() - moment, 0);

    if (!moment)
        return text_copy("-");
    TABLE_EACH (unit, units)
        if (age >= 2 * unit->size)
            return text_format("%" PRId64 " %s ago", age / unit->size, unit->name);
    return text_format("%" PRId64 " s ago", age / SECOND);
}

static void print_table(const struct inventory *inventory, const struct page *page)
{
    static const char *const titles[] = {"Guest",   "State",      "Agent",
                                         "Sampler", "Last heard", "Lacks"};
    AUTO(grid) struct grid grid = {0};

    TABLE_EACH (title, titles)
        grid_add_column(&grid, *title, COLUMN_NAME, 0);
    ARRAY_EACH (entry, &inventory->entries) {
        AUTO_FREE char *age = age_text(entry->last_heard);
        AUTO(buffer) struct buffer keys = {0};

        ARRAY_EACH (lack, &entry->lacks)
            buffer_printf(&keys, "%s%s", keys.size ? ", " : "", (*lack)->key);
        grid_add_cell(&grid, STYLE_STRONG, entry->name);
        grid_add_cell(&grid, STYLE_PLAIN, entry->state);
        grid_add_cell(&grid, STYLE_PLAIN, entry->agent ? entry->agent->transport : "-");
        grid_add_cell(&grid, STYLE_PLAIN, entry->sampler ?: "-");
        grid_add_cell(&grid, STYLE_PLAIN, age);
        grid_add_cell(&grid, STYLE_WARNING, buffer_text(&keys));
    }
    grid_print(&grid, page);
}

/* Commands and XML are there to be pasted, so they are not wrapped. */
static void print_lack(const struct lack *lack, const string_list *names, const struct page *page)
{
    AUTO_FREE char *remedy =
        lack_remedy(lack, names->items, names->count <= NAMES_IN_COMMAND ? names->count : 0);
    AUTO(buffer) struct buffer who = {0};

    ARRAY_EACH (name, names)
        buffer_printf(&who, "%s%s", *name, name + 1 < names->items + names->count ? ", " : ": ");
    putc('\n', page->out);
    page_paragraph(page, NULL, STYLE_STRONG, "%s%s", buffer_text(&who), lack->problem);
    fprintf(page->out, "  %s%s\n", remedy, lack->xml ? ":" : "");
    if (lack->xml)
        fprintf(page->out, "    %s\n", lack->xml);
}

/* Each lack once, with all the guests that have it. */
static void print_lacks(const struct inventory *inventory, const struct page *page)
{
    AUTO(intern) struct intern keys = {0};

    ARRAY_EACH (first, &inventory->entries) {
        ARRAY_EACH (lack, &first->lacks) {
            AUTO(array) string_list names = {0};
            bool is_new;

            intern_add(&keys, (*lack)->key, strlen((*lack)->key), &is_new);
            if (!is_new)
                continue;
            ARRAY_EACH (entry, &inventory->entries)
                ARRAY_EACH (other, &entry->lacks)
                    if (*other == *lack)
                        ARRAY_PUSH(&names, entry->name);
            print_lack(*lack, &names, page);
        }
    }
    ARRAY_EACH (lack, &inventory->host_lacks)
        print_lack(*lack, &(string_list){0}, page);
}

void inventory_print_text(const struct inventory *inventory, FILE *out)
{
    struct page page = {out, terminal_width(fileno(out)), terminal_wants_color(fileno(out))};

    if (inventory->entries.count)
        print_table(inventory, &page);
    else
        fputs("There are no domains, and no agents are connected.\n", out);
    print_lacks(inventory, &page);
}
