#include "agent/worker/handover.h"

/* They are a part of the selection's, in the same order, and share its texts. */
static void write_unmatched(const struct process_table *table, struct buffer *out)
{
    size_t at = 0;

    ARRAY_EACH (matcher, &table->selection->matchers) {
        bool is_left = at < table->unmatched.matchers.count &&
                       matcher->text == table->unmatched.matchers.items[at].text;

        buffer_append_uleb(out, is_left);
        at += is_left;
    }
}

void handover_write(const struct process_table *table, bool has_paused, struct buffer *out)
{
    cpu_accounts_write(has_paused ? NULL : table->cpu_accounts, out);
    write_unmatched(table, out);
    buffer_append_uleb(out, table->refusal_count);
    buffer_append_uleb(out, table->refused.count);
    MAP_EACH (entry, &table->refused) {
        buffer_append_uleb(out, entry->key);
        buffer_append_uleb(out, (uintptr_t)entry->value);
    }
    MAP_EACH (entry, &table->processes) {
        buffer_append_uleb(out, entry->key);
        buffer_append_uleb(out, ((struct process *)entry->value)->start);
    }
}

void handover_take_over(struct process_table *table, struct cursor handover)
{
    cpu_accounts_take_over(table->cpu_accounts, &handover);
    ARRAY_EACH (matcher, &table->selection->matchers)
        if (cursor_uleb(&handover))
            ARRAY_PUSH(&table->unmatched.matchers, *matcher);
    table->refusal_count = cursor_uleb(&handover);
    for (uint64_t count = cursor_uleb(&handover); count && !handover.failed; count--) {
        uint64_t pid = cursor_uleb(&handover);

        map_put(&table->refused, pid, (void *)(uintptr_t)(cursor_uleb(&handover) ?: 1));
    }
    process_table_search(table);
    /* A start time that came from a record is a little late, and reports know a process by it. */
    while (cursor_left(&handover)) {
        struct process *process = process_table_find(table, (pid_t)cursor_uleb(&handover));
        uint64_t start = cursor_uleb(&handover);

        if (!process)
            continue;
        process->start = MAX(process->start, start);
        if (process->cpu_account)
            cpu_account_name(process->cpu_account, process->name, process->start);
    }
}
