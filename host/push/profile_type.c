#include "host/push/profile_type.h"

#include "common/text.h"
#include "proto/exit_names.h"
#include "report/export/flat_view.h"

#include <stdio.h>

/* A domain's agent and its host both sample the same time, so the host's types have a prefix. */
static void set_names(struct profile_type *type, const Virtprof__Sampling *sampling,
                      const char *family, const char *name)
{
    const char *prefix =
        text_equal(sampling->sampler, HOST_SAMPLER) && !type->is_of_exits ? "host_" : "";
    AUTO_FREE char *plain_family = identifier_of(family), *plain_name = identifier_of(name);

    snprintf(type->family, sizeof(type->family), "%s%s", prefix, plain_family);
    snprintf(type->name, sizeof(type->name), "%s%s", prefix, plain_name);
}

bool profile_type_of(const Virtprof__Sampling *sampling, uint32_t series_kind,
                     struct profile_type *type)
{
    static const char *const families[SAMPLE_KINDS] = {"process_cpu", "steal_time", "off_cpu",
                                                       "off_cpu"};
    uint32_t number = series_kind >> SERIES_KIND_BITS;

    if (number ? number > sampling->n_other_types : series_kind >= SAMPLE_KINDS)
        return false;

    const Virtprof__SampleType *other = number ? sampling->other_types[number - 1] : NULL;
    const char *event = other ? other->event : sampling->event;
    bool has_counts = (other ? other->unit : sampling->unit) != VIRTPROF__UNIT__UNIT_NANOSECONDS;
    bool is_count = has_counts && (other || series_kind == SAMPLE_USED);

    *type = (struct profile_type){
        .unit = is_count ? "count" : "nanoseconds",
        .period = other                    ? other->period
                  : has_counts == is_count ? sampling->period
                                           : 0,
        .is_of_exits = other && text_equal(event, EXIT_EVENT),
    };
    if (type->is_of_exits)
        set_names(type, sampling, event, is_count ? "exits" : "exit_time");
    else if (other || is_count)
        set_names(type, sampling, event, event);
    else
        set_names(type, sampling, families[series_kind], sample_kind_type(series_kind));
    return true;
}
