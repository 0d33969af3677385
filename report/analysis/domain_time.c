#include "report/analysis/domain_time.h"

#include "common/intern.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/analysis/amount.h"
#include "report/analysis/owner.h"

#define KIND(name) frame_kind_of(VIRTPROF__FRAME_KIND__FRAME_KIND_##name, 0)

const struct domain_part_name domain_part_names[DOMAIN_PARTS] = {
    [PART_GUEST_USER] = {"guest_user_ns", "Guest user"},
    [PART_GUEST_KERNEL] = {"guest_kernel_ns", "Guest kernel"},
    [PART_GUEST_HIDDEN] = {"guest_hidden_ns", "Guest"},
    [PART_KVM] = {"kvm_ns", "KVM"},
    [PART_VMM] = {"vmm_ns", "VMM"},
    [PART_HALT_POLLING] = {"halt_polling_ns", "Halt polling"},
    [PART_WAITING] = {"waiting_ns", "Waiting"},
    [PART_OTHER_THREADS] = {"other_threads_ns", "Other threads"},
};

/* DOMAIN_PARTS if the function says nothing. */
static enum domain_part part_of_function(const struct profile_function *function)
{
    const char *name = function->kind->is_kernel ? function->raw_name : "";

    if (function->kind == KIND(GUEST_USER) || function->kind == KIND(GUEST_KERNEL))
        return function->kind == KIND(GUEST_USER) ? PART_GUEST_USER : PART_GUEST_KERNEL;
    if (function->kind == KIND(GUEST))
        return PART_GUEST_HIDDEN;
    if (text_starts_with(name, "kvm_vcpu_halt") || text_starts_with(name, "kvm_vcpu_block"))
        return PART_HALT_POLLING;
    return text_equal(name, "kvm_vcpu_ioctl") || text_starts_with(name, "kvm_arch_vcpu_ioctl_run")
               ? PART_KVM
               : DOMAIN_PARTS;
}

static enum domain_part part_of(const struct profile *profile, const struct profile_sample *sample,
                                bool is_vcpu)
{
    if (sample->kind == SAMPLE_RUNNABLE)
        return is_vcpu ? PART_WAITING : DOMAIN_PARTS;
    if (sample->kind != SAMPLE_USED || !sample->count)
        return DOMAIN_PARTS;
    for (uint32_t at = sample->stack; at >= STACK_FIRST; at = profile->stacks.items[at].caller) {
        enum domain_part part =
            part_of_function(&profile->functions.items[profile_frame_of(profile, at)->function]);

        if (part < DOMAIN_PARTS)
            return part;
    }
    return is_vcpu ? PART_VMM : PART_OTHER_THREADS;
}

static uint64_t sum_of(const struct domain_time *time, enum domain_part end)
{
    uint64_t sum = 0;

    for (enum domain_part part = 0; part < end; part++)
        sum += time->parts[part];
    return sum;
}

static int by_time(const void *one, const void *other)
{
    const struct domain_time *a = one, *b = other;

    return COMPARE(sum_of(b, DOMAIN_PARTS), sum_of(a, DOMAIN_PARTS))
               ?: name_order(a->domain, b->domain);
}

domain_time_list domain_times_of(const struct view *view)
{
    struct profile *profile = view->profile;
    AUTO(intern) struct intern names = {0};
    AUTO_FREE struct thread_place {
        struct domain_time *time;
        bool is_vcpu;
    } *places = allocate(profile->threads.count, sizeof(*places));
    AUTO_FREE struct domain_time *times = allocate(profile->threads.count, sizeof(*times));
    domain_time_list list = {0};

    if (view->time != VIEW_ON_CPU || view_is_of_exits(view) || profile->counted_event ||
        profile->pools_stacks || profile->filter->hides_kernel)
        return list;
    for (size_t i = 0; i < profile->threads.count; i++) {
        const char *labels = profile->threads.items[i].labels;
        const char *domain = profile_find_label(profile, labels, LABEL_DOMAIN);

        if (!domain)
            continue;
        places[i] = (struct thread_place){&times[intern_add(&names, &domain, sizeof(domain), NULL)],
                                          profile_find_label(profile, labels, LABEL_VCPU)};
        places[i].time->domain = domain;
    }
    ARRAY_EACH (sample, &profile->samples) {
        struct thread_place place = places[sample->thread];
        enum domain_part part = place.time ? part_of(profile, sample, place.is_vcpu) : DOMAIN_PARTS;

        /* Without the kernel's side, a vCPU would seem to spend all its time in the VMM. */
        if (part < DOMAIN_PARTS && !profile->samplings.items[sample->sampling].user_only)
            place.time->parts[part] += sample->weight;
    }
    for (size_t i = 0; i < names.count; i++)
        if (sum_of(&times[i], PART_OTHER_THREADS))
            ARRAY_PUSH(&list, times[i]);
    ARRAY_SORT(&list, by_time);
    return list;
}
