#include "agent/perf/event_attr.h"

#include "agent/perf/perf_record.h"
#include "common/log.h"
#include "probe/event/perf_syscall.h"

#include <errno.h>
#include <time.h>

static void without_loss_count(struct perf_event_attr *attr)
{
    attr->read_format &= ~(uint64_t)FORMAT_LOST;
}

static void without_clock_choice(struct perf_event_attr *attr)
{
    attr->use_clockid = 0;
    attr->clockid = 0;
}

static void without_exec_flag(struct perf_event_attr *attr)
{
    attr->comm_exec = 0;
}

static void without_inodes(struct perf_event_attr *attr)
{
    attr->mmap2 = 0;
}

static void without_stack_copy(struct perf_event_attr *attr)
{
    attr->sample_type &= ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    attr->sample_regs_user = 0;
    attr->sample_stack_user = 0;
}

/* Newest first, with the version of Linux that brought each. */
static const struct feature {
    const char *name;
    void (*drop)(struct perf_event_attr *attr);
} features[] = {
    {"a count of lost records", without_loss_count}, /* 6.0 */
    {"a choice of clock", without_clock_choice},     /* 4.1 */
    {"a flag for exec", without_exec_flag},          /* 3.16 */
    {"inodes in mappings", without_inodes},          /* 3.16 */
    {"copies of the stack", without_stack_copy},     /* 3.7 */
};

static struct perf_event_attr attr_with_all_features(const struct sampler_plan *plan)
{
    struct perf_event_attr attr = plan->event.attr;
    bool periods_vary = plan->frequency || (plan->events.count > 1 && !plan->others_period);

    attr.freq = plan->frequency != 0;
    attr.sample_period = attr.freq ? plan->frequency : plan->period;
    /* Asked for the period when it is fixed, a software event would sample every occurrence. */
    attr.sample_type = RECORD_FIELDS | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
                       (periods_vary ? PERF_SAMPLE_PERIOD : 0) | PERF_SAMPLE_IP;
    attr.sample_regs_user = REGISTERS_SAMPLED;
    attr.sample_stack_user = LARGEST_STACK_COPY;
    attr.read_format =
        PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | FORMAT_LOST;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.sample_id_all = 1;
    attr.exclude_callchain_kernel = attr.exclude_kernel;
    attr.disabled = 1; /* until it has a ring to write to */
    return attr;
}

bool event_attr_on_cpu(const struct event *event, const struct perf_event_attr *attr, int cpu,
                       struct perf_event_attr *on_cpu)
{
    struct perf_event_attr selector = event->attr;

    if (!event_on_cpu(event, cpu, &selector))
        return false;
    *on_cpu = *attr;
    on_cpu->type = selector.type;
    on_cpu->config = selector.config;
    on_cpu->config1 = selector.config1;
    on_cpu->config2 = selector.config2;
    return true;
}

void event_attr_select_software(struct perf_event_attr *attr, uint64_t config, uint64_t period)
{
    attr->type = PERF_TYPE_SOFTWARE;
    attr->config = config;
    attr->config1 = attr->config2 = attr->precise_ip = attr->freq = 0;
    attr->sample_period = period;
}

/*
 * Asked for a copy of no bytes, the kernel writes its count one word beyond the record. That wipes
 * the header of the next, if an interrupt has written one meanwhile.
 */
void event_attr_limit_stack(struct perf_event_attr *attr, uint32_t size)
{
    attr->sample_stack_user = MIN(attr->sample_stack_user, size);
    if (!attr->sample_stack_user)
        attr->sample_type &= ~(uint64_t)PERF_SAMPLE_STACK_USER;
}

void event_attr_drop_stack(struct perf_event_attr *attr)
{
    without_stack_copy(attr);
    attr->sample_type &= ~(uint64_t)PERF_SAMPLE_CALLCHAIN;
}

void event_attr_drop_sideband(struct perf_event_attr *attr)
{
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 0;
}

/* Returns 0 or an errno. */
static int try_on_self(const struct perf_event_attr *attr)
{
    AUTO_CLOSE int fd = perf_open(attr, 0, -1, -1);

    return fd < 0 ? errno : 0;
}

static int try_with_any_access(struct perf_event_attr *attr)
{
    struct perf_event_attr user_only = *attr;
    int code = try_on_self(attr);

    if (!is_denial(code) || attr->exclude_user)
        return code;
    /* Newer kernels refuse a call chain too, unless its kernel part is excluded by name. */
    user_only.exclude_kernel = user_only.exclude_hv = user_only.exclude_callchain_kernel = 1;
    code = try_on_self(&user_only);
    if (!code)
        *attr = user_only;
    return code;
}

static bool explain_trial(const struct event *event, const struct perf_event_attr *granted,
                          int code, struct error *error)
{
    if (code) {
        error_system(error, code, "cannot open the event %s", event->name);
        return error_remedy(error, "'virtprof probe' tells what works here, and why");
    }
    if (!event->is_kernel_only || !granted->exclude_kernel)
        return true;
    error_set(error, "cannot sample %s: it happens only in the kernel", event->name);
    return error_remedy(error, event->attr.exclude_kernel
                                   ? "leave out :u"
                                   : "run as root, or set kernel.perf_event_paranoid to 1");
}

bool event_attr_negotiate(const struct sampler_plan *plan, struct perf_event_attr *attr,
                          struct error *error)
{
    *attr = attr_with_all_features(plan);

    int first_code = try_with_any_access(attr), code = first_code;

    TABLE_EACH (feature, features) {
        if (!code)
            break;
        log_debug("doing without %s", feature->name);
        feature->drop(attr);
        code = try_with_any_access(attr);
    }
    return explain_trial(&plan->event, attr, code ? first_code : 0, error);
}

bool event_attr_negotiate_other(const struct event *event, const struct perf_event_attr *main,
                                struct perf_event_attr *attr, struct error *error)
{
    *attr = *main;
    event_attr_drop_sideband(attr);
    event_attr_select_software(attr, PERF_COUNT_SW_DUMMY, 1);
    attr->exclude_user = event->attr.exclude_user;
    attr->exclude_kernel = attr->exclude_callchain_kernel = event->attr.exclude_kernel;
    attr->exclude_hv = 0;

    /* The dummy shows what this user may see. A tracepoint would be slow to close. */
    int code = try_with_any_access(attr);

    attr->precise_ip = event->attr.precise_ip;
    return explain_trial(event, attr, code, error);
}
