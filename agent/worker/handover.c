#include "agent/worker/handover.h"

/* Each list is a part of the selection's, in the same order, and shares its texts. */
#define WRITE_UNMATCHED(table, list, out)                                                    \
    do {                                                                                     \
        size_t at = 0;                                                                       \
        ARRAY_EACH (item, &(table)->selection->list) {                                       \
            bool is_left = at < (table)->unmatched.list.count &&                             \
                           !memcmp(item, &(table)->unmatched.list.items[at], sizeof(*item)); \
            buffer_append_uleb(out, is_left);                                                \
            at += is_left;                                                                   \
        }                                                                                    \
    } while (0)

#define READ_UNMATCHED(table, list, handover)    \
    ARRAY_EACH (item, &(table)->selection->list) \
        if (cursor_uleb(handover))               \
    ARRAY_PUSH(&(table)->unmatched.list, *item)

void handover_write(const struct process_table *table, bool has_paused, struct buffer *out)
{
    cpu_accounts_write(has_paused ? NULL : table->cpu_accounts, out);
    WRITE_UNMATCHED(table, names, out);
    WRITE_UNMATCHED(table, units, out);
    WRITE_UNMATCHED(table, cgroups, out);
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
    READ_UNMATCHED(table, names, &handover);
    READ_UNMATCHED(table, units, &handover);
    READ_UNMATCHED(table, cgroups, &handover);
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
        cpu_account_name(process->cpu_account, process->name, process->start);
    }
}
