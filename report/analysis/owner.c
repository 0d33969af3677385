#include "report/analysis/owner.h"

#include "common/cli/number_format.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/analysis/amount.h"
#include "report/analysis/wait_labels.h"

#include <string.h>

const char *profile_find_label(struct profile *profile, const char *set, const char *key)
{
    AUTO_FREE char *value = label_set_find(set, key);

    return value ? profile_text(profile, value) : NULL;
}

static const char *service_of(struct profile *profile, const char *labels, const char *name)
{
    AUTO_FREE char *service = label_service(labels, name);

    return profile_text(profile, service);
}

/* What the host says of a domain, such as its OpenStack name, holds for its agent's samples too. */
static const char *label_of_guest(const struct profile *profile, const struct profile_guest *guest,
                                  const char *key)
{
    const char *value = profile_label(guest, key);

    ARRAY_EACH (other, &profile->guests)
        if (!value && other->name == guest->name && !*other->architecture)
            value = profile_label(other, key);
    return value;
}

static const char *label_of(struct profile *profile, const struct key_label *label,
                            const struct profile_thread *thread)
{
    const struct profile_process *process = &profile->processes.items[thread->process];
    const struct profile_guest *guest = &profile->guests.items[process->guest];

    switch (label->source) {
    case FROM_GUEST:
        return label_of_guest(profile, guest, label->name)
                   ?: profile_find_label(profile, thread->attributes, label->name);
    case FROM_HOST:
        return *guest->host ? guest->host : NULL;
    case FROM_PROCESS:
        return profile_find_label(profile, thread->labels, label->name);
    case FROM_SERVICE:
        return service_of(profile, thread->labels, process->name);
    case FROM_WAIT:
    case FROM_EXIT:
        break;
    }
    return profile_find_label(profile, thread->attributes, label->name);
}

struct owner owner_of(const struct view *view, const struct profile_thread *thread)
{
    const struct profile_process *process = &view->profile->processes.items[thread->process];
    unsigned fields = view->key.fields;
    struct owner owner = {.run = fields & FIELD_RUN ? thread->run : 0};

    for (size_t i = 0; i < view->key.label_count; i++)
        owner.labels[i] = label_of(view->profile, &view->key.labels[i], thread);
    if (fields & FIELD_WAIT)
        owner.is_uncontended =
            !profile_find_label(view->profile, thread->attributes, WAIT_CONTENDED);
    if (fields & FIELD_GUEST)
        owner.guest = view->profile->guests.items[process->guest].name;
    if (fields & (FIELD_NAME | FIELD_PROCESS))
        owner.process = process->name;
    if (fields & FIELD_PROCESS) {
        owner.process_start = process->start;
        owner.pid = process->pid;
    }
    if (fields & FIELD_THREAD) {
        owner.thread = thread->name;
        owner.tid = thread->tid;
    }
    return owner;
}

int owner_order(const struct owner *one, const struct owner *other)
{
    int order = 0;

    for (size_t i = 0; i < KEY_LABEL_LIMIT; i++)
        order = order ?: name_order(one->labels[i], other->labels[i]);
    order = order ?: name_order(one->guest, other->guest);
    order = order ?: COMPARE(one->pid, other->pid);
    order = order ?: COMPARE(one->process_start, other->process_start);
    order = order ?: name_order(one->process, other->process);
    order = order ?: COMPARE(one->tid, other->tid);
    return order ?: name_order(one->thread, other->thread);
}

static void append_processes(struct buffer *title, const struct process_tally *processes)
{
    if (processes->count > FEW_PROCESSES) {
        buffer_printf(title, " (%s processes)", format_count(processes->count).text);
        return;
    }
    if (processes->count == 1 && !processes->pids[0]) /* an imported profile may have none */
        return;
    for (size_t i = 0; i < processes->count; i++)
        buffer_printf(title, "%s%u%s", i ? ", " : " (", processes->pids[i],
                      i + 1 == processes->count ? ")" : "");
}

static bool is_role(const struct key_label *label, const struct owner *owner)
{
    return owner->process && label->source == FROM_PROCESS && text_equal(label->name, LABEL_ROLE);
}

char *owner_title(const struct key *key, const struct owner *owner,
                  const struct process_tally *processes)
{
    struct buffer title = {0};

    if (owner->thread)
        buffer_printf(&title, processes ? "%s (%u) of " : "%s of ", owner->thread, owner->tid);
    if (owner->process)
        buffer_printf(&title, "%s", *owner->process ? owner->process : "[unknown]");
    for (size_t i = 0; i < key->label_count; i++)
        if (is_role(&key->labels[i], owner) && owner->labels[i])
            buffer_printf(&title, ": %s", owner->labels[i]);
    if (owner->process && processes)
        append_processes(&title, processes);
    for (size_t i = 0, shown = 0; i < key->label_count; i++) {
        const char *value = owner->labels[i];
        const char *lead = shown ? ", " : owner->process ? " in " : "";

        if (is_role(&key->labels[i], owner) ||
            (key->labels[i].source == FROM_SERVICE && owner->process && value == owner->process))
            continue;
        buffer_printf(&title, value ? "%s%s" : "%s(no %s)", lead, value ?: key->labels[i].name);
        shown++;
    }
    if (owner->guest && key->fields & FIELD_GUEST)
        buffer_printf(&title, "%s%s", title.size ? " on " : "", owner->guest);
    return buffer_text(&title);
}
