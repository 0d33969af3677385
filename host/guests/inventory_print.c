#include "host/guests/inventory.h"

#include "common/cli/table.h"
#include "common/terminal.h"
#include "common/text.h"
#include "report/export/records.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>

#define NAMES_IN_COMMAND 4

static void add_problems(json_t *guest, const char *name, const config_problem_list *problems)
{
    ARRAY_EACH (each, problems) {
        const struct config_problem *problem = *each;
        AUTO_FREE char *remedy = config_problem_remedy(problem, &name, 1);
        AUTO_FREE char *whole = text_format("%s: %s%s%s", problem->problem, remedy,
                                            problem->xml ? ": " : "", problem->xml ?: "");

        json_array_append_new(json_object_get(guest, "remedies"), records_text(whole));
        json_array_append_new(json_object_get(guest, "lacks"), json_string(problem->key));
    }
}

static json_t *agent_json(const Virtprof__Peer *agent)
{
    if (!agent)
        return json_null();
    /* clang-format off */
    return json_pack(
        "{so so so so so sb so so}",
        "transport", records_text(agent->transport),
        "identity", records_text(agent->identity),
        "hostname", records_text(agent->hostname),
        "platform", records_text(agent->platform),
        "version", records_text(agent->agent_version),
        "allows_control", agent->allows_control,
        "samples", records_number(agent->samples),
        "lost", records_number(agent->lost_samples));
    /* clang-format on */
}

static json_t *openstack_json(const struct openstack_instance *instance)
{
    if (!*instance->name)
        return json_null();
    return json_pack("{so so so}", "instance", records_text(instance->name), "project",
                     records_text(instance->project), "flavor", records_text(instance->flavor));
}

json_t *inventory_json(const struct inventory *inventory)
{
    json_t *list = must_have(json_array());

    ARRAY_EACH (entry, &inventory->entries) {
        /* clang-format off */
        json_t *guest = must_have(json_pack(
            "{so ss sb so so so ss? s[] s[]}",
            "name", records_text(entry->name),
            "state", entry->state,
            "is_domain", entry->is_domain,
            "openstack", openstack_json(&entry->openstack),
            "agent", agent_json(entry->agent),
            "sampler", records_text(entry->sampler),
            "last_heard", entry->last_heard ? timestamp_iso_text(entry->last_heard).text : NULL,
            "lacks",
            "remedies"));
        /* clang-format on */

        add_problems(guest, entry->name, &entry->problems);
        if (entry->is_domain)
            add_problems(guest, entry->name, &inventory->host_problems);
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

static char *age_text(int64_t timestamp)
{
    static const struct {
        int64_t size;
        const char *name;
    } units[] = {{DAY, "days"}, {HOUR, "hours"}, {MINUTE, "min"}};
    int64_t age = MAX(clock_wall() - timestamp, 0);

    if (!timestamp)
        return text_copy("-");
    TABLE_EACH (unit, units)
        if (age >= 2 * unit->size)
            return text_format("%" PRId64 " %s ago", age / unit->size, unit->name);
    return text_format("%" PRId64 " s ago", age / SECOND);
}

static void print_table(const struct inventory *inventory, const struct text_page *page)
{
    static const char *const titles[] = {"Guest",   "State",      "Agent",
                                         "Sampler", "Last heard", "Lacks"};
    AUTO(table) struct table table = {0};

    TABLE_EACH (title, titles)
        table_add_column(&table, *title, COLUMN_NAME, 0);
    ARRAY_EACH (entry, &inventory->entries) {
        AUTO_FREE char *age = age_text(entry->last_heard);
        AUTO_FREE char *name = *entry->openstack.name
                                   ? text_format("%s (%s of %s)", entry->name,
                                                 entry->openstack.name, entry->openstack.project)
                                   : text_copy(entry->name);
        AUTO(buffer) struct buffer keys = {0};

        ARRAY_EACH (problem, &entry->problems)
            buffer_printf(&keys, "%s%s", keys.size ? ", " : "", (*problem)->key);
        table_add_cell(&table, STYLE_STRONG, name);
        table_add_cell(&table, STYLE_PLAIN, entry->state);
        table_add_cell(&table, STYLE_PLAIN, entry->agent ? entry->agent->transport : "-");
        table_add_cell(&table, STYLE_PLAIN, entry->sampler ?: "-");
        table_add_cell(&table, STYLE_PLAIN, age);
        table_add_cell(&table, STYLE_WARNING, buffer_text(&keys));
    }
    table_print(&table, page);
}

/* Commands and XML are there to be pasted, so they are not wrapped. */
static void print_config_problem(const struct config_problem *problem, const string_list *names,
                                 const struct text_page *page)
{
    AUTO_FREE char *remedy = config_problem_remedy(
        problem, names->items, names->count <= NAMES_IN_COMMAND ? names->count : 0);
    AUTO(buffer) struct buffer who = {0};

    ARRAY_EACH (name, names)
        buffer_printf(&who, "%s%s", *name, name + 1 < names->items + names->count ? ", " : ": ");
    putc('\n', page->out);
    page_paragraph(page, NULL, STYLE_STRONG, "%s%s", buffer_text(&who), problem->problem);
    fprintf(page->out, "  %s%s\n", remedy, problem->xml ? ":" : "");
    if (problem->xml)
        fprintf(page->out, "    %s\n", problem->xml);
}

/* Each problem once, with all the guests that have it. */
static void print_problems(const struct inventory *inventory, const struct text_page *page)
{
    AUTO(intern) struct intern keys = {0};

    ARRAY_EACH (first, &inventory->entries) {
        ARRAY_EACH (problem, &first->problems) {
            AUTO(array) string_list names = {0};
            bool is_new;

            intern_add(&keys, (*problem)->key, strlen((*problem)->key), &is_new);
            if (!is_new)
                continue;
            ARRAY_EACH (entry, &inventory->entries)
                ARRAY_EACH (other, &entry->problems)
                    if (*other == *problem)
                        ARRAY_PUSH(&names, entry->name);
            print_config_problem(*problem, &names, page);
        }
    }
    ARRAY_EACH (problem, &inventory->host_problems)
        print_config_problem(*problem, &(string_list){0}, page);
}

void inventory_print_text(const struct inventory *inventory, FILE *out)
{
    struct text_page page = {out, terminal_width(fileno(out)), terminal_wants_color(fileno(out))};

    if (inventory->entries.count)
        print_table(inventory, &page);
    else
        fputs("There are no domains, and no agents are connected.\n", out);
    print_problems(inventory, &page);
}
