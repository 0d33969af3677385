#include "report/export/dump_output.h"

#include "common/cli/number_format.h"
#include "common/cli/table.h"
#include "common/terminal.h"
#include "common/text.h"
#include "report/analysis/amount.h"
#include "report/export/records.h"
#include "report/profile/timestamp.h"

#define ALL_CODE (FIELD_FUNCTION | FIELD_LINE)

/* Threads of one name are listed under it: "worker 813, 814; main 812". */
static void print_threads(const struct text_page *page, const struct thread_group *group)
{
    AUTO(buffer) struct buffer text = {0};

    ARRAY_EACH (thread, &group->threads) {
        if (thread > group->threads.items && thread->name == thread[-1].name)
            buffer_printf(&text, ", %u", thread->tid);
        else
            buffer_printf(&text, "%s%s %u", text.size ? "; " : "", thread->name, thread->tid);
    }
    page_paragraph(page, NULL, STYLE_PLAIN, "%s", buffer_text(&text));
}

static void print_heading(const struct text_page *page, const struct thread_groups *groups,
                          const struct thread_group *group)
{
    bool is_deadlocked = thread_group_is_deadlocked(groups, group), has_one_process = true;
    AUTO(buffer) struct buffer text = {0};

    ARRAY_EACH (thread, &group->threads)
        has_one_process &= thread->pid == group->threads.items->pid;
    buffer_printf(&text, "%s thread%s of %s", format_count(group->threads.count).text,
                  group->threads.count == 1 ? "" : "s", group->process);
    if (has_one_process)
        buffer_printf(&text, " (%u)", group->threads.items->pid);
    buffer_printf(&text, ", %s", group->state);
    if (group->lock)
        buffer_printf(&text, " on %s", group->lock);
    if (group->holder)
        buffer_printf(&text, ", which thread %u holds%s", group->holder,
                      is_deadlocked ? ": a deadlock" : "");
    page_paragraph(page, NULL, is_deadlocked ? STYLE_WARNING : STYLE_STRONG, "%s",
                   buffer_text(&text));
}

static void print_stack(const struct text_page *page, struct profile *profile, uint32_t stack)
{
    if (stack < STACK_FIRST)
        fputs("    [no stack could be read]\n", page->out);
    for (bool has_frames = stack >= STACK_FIRST; has_frames;
         stack = profile->stacks.items[stack].caller) {
        if (stack < STACK_FIRST) {
            fputs(stack == STACK_TRUNCATED ? "    " TRUNCATED_FRAME "\n" : "", page->out);
            return;
        }

        struct code code = code_of(profile, stack, ALL_CODE);
        const char *place = code.file ?: code.module;
        AUTO_FREE char *line =
            code.line ? text_format("%s (%s:%u)", code.function, code.file, code.line)
                      : text_format(*place == '[' ? "%s %s" : "%s (%s)", code.function, place);
        AUTO_FREE char *printable = text_printable(line);

        fprintf(page->out, "    %s\n", printable);
    }
}

void dump_write_text(struct profile *profile, const struct thread_groups *groups, FILE *out)
{
    struct text_page page = {out, terminal_width(fileno(out)), terminal_wants_color(fileno(out))};

    page_paragraph(&page, NULL, STYLE_PLAIN, "%s thread%s on %s at %s",
                   format_count(groups->thread_count).text, groups->thread_count == 1 ? "" : "s",
                   profile->guests.items->name, timestamp_text(profile->start).text);
    ARRAY_EACH (group, &groups->list) {
        putc('\n', out);
        print_heading(&page, groups, group);
        print_threads(&page, group);
        print_stack(&page, profile, group->stack);
    }
}

static json_t *frames_of(struct profile *profile, uint32_t stack)
{
    json_t *frames = json_array();

    for (; stack >= STACK_FIRST; stack = profile->stacks.items[stack].caller) {
        struct code code = code_of(profile, stack, ALL_CODE);

        json_array_append_new(frames,
                              json_pack("{so so ss so so}", "function", records_text(code.function),
                                        "module", records_text(code.module), "kind",
                                        code.kind->name, "file", records_text(code.file), "line",
                                        code.line ? records_number(code.line) : json_null()));
    }
    return frames;
}

static json_t *group_object(struct profile *profile, const struct thread_groups *groups,
                            const struct thread_group *group)
{
    json_t *threads = json_array();

    ARRAY_EACH (thread, &group->threads)
        json_array_append_new(threads, json_pack("{so so so}", "pid", records_number(thread->pid),
                                                 "tid", records_number(thread->tid), "name",
                                                 records_text(thread->name)));
    return json_pack("{so so so so sb so so sb}", "process", records_text(group->process), "state",
                     records_text(group->state), "lock", records_text(group->lock), "holder",
                     group->holder ? records_number(group->holder) : json_null(), "deadlocked",
                     thread_group_is_deadlocked(groups, group), "threads", threads, "frames",
                     frames_of(profile, group->stack), "truncated",
                     profile->stacks.items[group->stack].is_truncated);
}

void dump_write_json(struct profile *profile, const struct thread_groups *groups, FILE *out)
{
    json_t *list = json_array(), *notes = json_array();

    ARRAY_EACH (group, &groups->list)
        json_array_append_new(list, group_object(profile, groups, group));
    ARRAY_EACH (note, &profile->notes)
        json_array_append_new(notes, records_text(note->text));

    json_auto_t *dump =
        must_have(json_pack("{so ss so so so}", "guest", records_text(profile->guests.items->name),
                            "time", timestamp_iso_text(profile->start).text, "thread_count",
                            records_number(groups->thread_count), "groups", list, "notes", notes));

    json_dumpf(dump, out, JSON_INDENT(2));
    putc('\n', out);
}
