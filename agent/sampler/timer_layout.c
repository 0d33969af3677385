/*
 * libbpf could relocate the program by itself, but its search of every type for candidates would
 * cost more than sampling a busy server for several seconds does.
 */
#include "agent/sampler/timer_layout.h"

#include "common/text.h"

#include <bpf/btf.h>
#include <pthread.h>

struct place {
    int type;
    uint32_t offset;
};

/* Steps into a member, looking inside members that have no name. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the kernel nests them */
static bool enter(const struct btf *types, struct place *place, const char *name)
{
    const struct btf_type *type = btf__type_by_id(types, btf__resolve_type(types, place->type));

    for (int i = 0; type && btf_is_composite(type) && i < btf_vlen(type); i++) {
        const struct btf_member *member = btf_members(type) + i;
        struct place inner = {(int)member->type,
                              place->offset + btf_member_bit_offset(type, i) / 8};

        if (member->name_off ? text_equal(btf__name_by_offset(types, member->name_off), name)
                             : enter(types, &inner, name)) {
            *place = inner;
            return true;
        }
    }
    return false;
}

static struct place struct_named(const struct btf *types, const char *name)
{
    return (struct place){.type = MAX(btf__find_by_name_kind(types, name, BTF_KIND_STRUCT), 0)};
}

static struct timer_layout layout;

static void look(void)
{
    struct btf *types = btf__parse_raw("/sys/kernel/btf/vmlinux");

    if (!types)
        return;

    struct place event = struct_named(types, "bpf_perf_event_data_kern");
    struct place due = struct_named(types, "perf_event");

    if (enter(types, &event, "event") && enter(types, &due, "hw") &&
        enter(types, &due, "hrtimer") && enter(types, &due, "_softexpires"))
        layout = (struct timer_layout){event.offset, due.offset};
    btf__free(types);
}

struct timer_layout timer_layout_find(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, look);
    return layout;
}
