#include "report/profile/label_filter.h"

#include "common/cgroup.h"
#include "common/text.h"
#include "proto/label_set.h"

#include <string.h>

#define CGROUP_MOUNT "/sys/fs/cgroup/"

static bool matches_plainly(const char *pattern, const char *value, UNUSED const char *set)
{
    return text_matches(pattern, value);
}

/* A slice holds units, and is in the cgroup's path. */
static bool matches_unit(const char *pattern, const char *unit, const char *set)
{
    AUTO_FREE char *cgroup = label_set_find(set, LABEL_CGROUP);

    return unit_is_in_path(pattern, unit) || unit_is_in_path(pattern, cgroup ?: "");
}

static bool matches_container(const char *pattern, const char *name, const char *set)
{
    AUTO_FREE char *id = label_set_find(set, LABEL_CONTAINER_ID);

    return label_matches_container(pattern, name, id ?: "");
}

static bool matches_pod(const char *pattern, const char *pod, UNUSED const char *set)
{
    return label_matches_pod(pattern, pod);
}

/* The group, or one above it. */
static bool matches_cgroup(const char *pattern, const char *path, UNUSED const char *set)
{
    const char *inside =
        pattern + (text_starts_with(pattern, CGROUP_MOUNT) ? strlen(CGROUP_MOUNT) : 0);
    AUTO_FREE char *wanted = text_format("/%s", inside + strspn(inside, "/"));
    AUTO_FREE char *above = text_copy(path);

    while (text_ends_with(wanted, "/"))
        wanted[strlen(wanted) - 1] = '\0';
    for (char *end; !text_matches(wanted, above); *end = '\0')
        if (!(end = strrchr(above, '/')))
            return false;
    return true;
}

#define FIELD(name) offsetof(struct profile_filter, name)

const struct label_filter label_filters[] = {
    {"service", FIELD(services), matches_plainly},
    {LABEL_UNIT, FIELD(units), matches_unit},
    {LABEL_CONTAINER, FIELD(containers), matches_container},
    {LABEL_POD, FIELD(pods), matches_pod},
    {LABEL_USER, FIELD(users), matches_plainly},
    {LABEL_CGROUP, FIELD(cgroups), matches_cgroup},
    {LABEL_ROLE, FIELD(roles), matches_plainly},
    {LABEL_DOMAIN, FIELD(domains), matches_plainly},
};

char *label_filter_find(const struct label_filter *which, const char *label_set, const char *name)
{
    return which->offset == FIELD(services) ? label_service(label_set, name)
                                            : label_set_find(label_set, which->label);
}

bool label_filter_takes(const struct label_filter *which, const struct profile_filter *filter,
                        const char *label_set, const char *name)
{
    const string_list *patterns = label_filter_values(which, filter);
    AUTO_FREE char *value = patterns->count ? label_filter_find(which, label_set, name) : NULL;

    ARRAY_EACH (pattern, patterns)
        if (value && which->matches(*pattern, value, label_set))
            return true;
    return !patterns->count;
}

bool filter_has_process_labels(const struct profile_filter *filter)
{
    TABLE_EACH (which, label_filters)
        if (label_filter_values(which, filter)->count)
            return true;
    return false;
}

bool filter_takes_process_labels(const struct profile_filter *filter, const char *label_set,
                                 const char *name)
{
    TABLE_EACH (which, label_filters)
        if (!label_filter_takes(which, filter, label_set, name))
            return false;
    return true;
}
