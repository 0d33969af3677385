/* What the page is told of a profile besides its samples: where they are from, and whose they are.
 */
#include "report/export/page_context.h"

#include "common/cli/label_option.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/analysis/basis.h"
#include "report/analysis/owner.h"
#include "report/export/records.h"
#include "report/profile/timestamp.h"

#include <string.h>

static void add_filter(json_t *filters, const char *option, const char *value)
{
    json_array_append_new(filters, json_pack("[s o]", option, records_text(value)));
}

static void add_option(json_t *filters, const struct option_spec *spec, const void *field)
{
    /* What was turned away must not be named in a file that is sent on. */
    bool is_withheld = spec->offset == offsetof(struct profile_filter, excluded);

    if (spec->parse == option_flag && *(const bool *)field) {
        add_filter(filters, spec->name, NULL);
    } else if (spec->parse == option_texts || spec->parse == option_labels) {
        ARRAY_EACH (value, (const string_list *)field)
            add_filter(filters, spec->name, is_withheld ? "..." : *value);
    } else if (spec->parse == option_pids) {
        ARRAY_EACH (pid, (const pid_list *)field) {
            AUTO_FREE char *number = text_format("%d", *pid);

            add_filter(filters, spec->name, number);
        }
    }
}

/* To the nanosecond, since the page asks for just that range again. */
static json_t *bound_of(int64_t time)
{
    struct timestamp_text iso = timestamp_iso_text(time);

    return time ? json_sprintf("%.*s%06dZ", (int)strlen(iso.text) - 1, iso.text,
                               (int)(time % MILLISECOND))
                : json_null();
}

json_t *page_context(const struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;
    json_t *filters = json_array(), *runs = json_array();

    for (const struct option_spec *spec = filter_options; spec->name; spec++)
        add_option(filters, spec, (const char *)filter + spec->offset);
    ARRAY_EACH (run, &profile->runs)
        json_array_append_new(runs, json_string(run_kind_names[run_kind_of(profile, run)]));
    return json_pack(
        "{so so so so so sb sb sb sb sb}", "source", records_text(profile->source_name), "filters",
        filters, "since", bound_of(filter->since), "until", bound_of(filter->until), "runs", runs,
        "is_stored", profile->has_batch_times, "has_waits", profile->was_offered_waits,
        "measures_cpu", profile_measures_cpu(profile), "lacks_duration",
        profile_lacks_duration(profile), "chooses_processes", filter_chooses_processes(filter));
}

static void set_labels(json_t *labels, struct profile *profile, const struct profile_thread *thread,
                       const struct key *key, const char *prefix)
{
    struct owner owner = owner_of(&(struct view){.profile = profile, .key = *key}, thread);

    for (size_t i = 0; i < key->label_count; i++) {
        if (!owner.labels[i])
            continue;

        AUTO_FREE char *name = text_printable(key->labels[i].name);
        AUTO_FREE char *word = text_format("%s%s", prefix, name);

        json_object_set_new(labels, word, records_text(owner.labels[i]));
    }
}

static void set_guest_labels(json_t *labels, struct profile *profile,
                             const struct profile_thread *thread, const struct profile_guest *guest)
{
    for (size_t i = 0; i < guest->label_count; i++) {
        struct key key = {FIELD_LABELS, {{.source = FROM_GUEST}}, .label_count = 1};

        snprintf(key.labels[0].name, sizeof(key.labels[0].name), "%s", guest->labels[i].key);
        set_labels(labels, profile, thread, &key, "label:");
    }
}

/* By the words of --by. */
static json_t *labels_of(struct profile *profile, const struct profile_thread *thread)
{
    static const char *const keys[] = {"service,unit,container,pod,user,role",
                                       "domain,vcpu,host,reason,operand,guest_service"};
    const struct profile_guest *own =
        &profile->guests.items[profile->processes.items[thread->process].guest];
    json_t *labels = json_object();
    struct key key;

    TABLE_EACH (words, keys)
        if (key_parse(*words, &key, &(struct error){0}))
            set_labels(labels, profile, thread, &key, "");
    ARRAY_EACH (guest, &profile->guests)
        if (guest->name == own->name)
            set_guest_labels(labels, profile, thread, guest);
    return labels;
}

uint32_t page_labels_add(struct page_labels *labels, struct profile *profile,
                         const struct profile_thread *thread)
{
    const struct profile_process *process = &profile->processes.items[thread->process];
    uintptr_t key[] = {process->guest, (uintptr_t)process->name, (uintptr_t)thread->labels,
                       (uintptr_t)thread->attributes};
    bool is_new;
    uint32_t number = intern_add(&labels->numbers, key, sizeof(key), &is_new);

    if (is_new)
        json_array_append_new(labels->sets, labels_of(profile, thread));
    return number;
}

void page_labels_release(struct page_labels *labels)
{
    intern_release(&labels->numbers);
    json_decref(TAKE(labels->sets));
}
