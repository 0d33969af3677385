/* From facts and trials to a verdict on the PMU and a choice of sampler. No I/O. */
#include "probe/probe_result.h"

#include "probe/advice.h"
#include "probe/refusal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* One sample can come from an interrupt that is then never rearmed. */
#define OVERFLOWS_NEEDED 2

#define SAY(field, ...) text_fit(field, sizeof(field), __VA_ARGS__)

static const struct {
    const char *key;
    const char *reason; /* for not taking the hardware sampler */
} states[] = {
    [VPMU_WORKING] = {"working", NULL},
    [VPMU_COUNTING_ONLY] = {"counting-only", "the %s counts but delivers no samples"},
    [VPMU_BROKEN] = {"broken", "the %s failed its trial"},
    [VPMU_ABSENT] = {"absent", "there is no %s"},
    [VPMU_DENIED] = {"denied", "the %s may not be used"},
    [VPMU_UNTESTED] = {"untested", NULL},
};

const char *vpmu_key(enum vpmu vpmu)
{
    return states[vpmu].key;
}

PRINTF_LIKE(3, 4) static void text_fit(char *out, size_t capacity, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(out, capacity, format, arguments);
    va_end(arguments);
}

static bool perf_is_refused(const struct trial_series *trials)
{
    return trials->timer.code && !trials->timer.ring_refused;
}

enum vpmu pmu_judge(const struct probe_result *result, const struct pmu_results *pmu)
{
    int code = pmu->cycles.code;

    if (is_denial(code) || (code && perf_is_refused(&result->trials)))
        return VPMU_DENIED;
    if (code == EBUSY || pmu->overflows.ring_refused)
        return VPMU_DENIED;
    if (code == ENOENT || code == ENODEV || code == EOPNOTSUPP)
        return VPMU_ABSENT;
    if (code)
        return result->advertised.advertisement == ADVERTISEMENT_PMU ? VPMU_BROKEN : VPMU_ABSENT;
    if (!plausible_cycle_rate(&pmu->cycles))
        return VPMU_BROKEN;
    return pmu->overflows.samples >= OVERFLOWS_NEEDED ? VPMU_WORKING : VPMU_COUNTING_ONLY;
}

static void describe_trial(const struct pmu_results *pmu, struct buffer *text)
{
    uint64_t rate = plausible_cycle_rate(&pmu->cycles);

    if (pmu->cycles.code)
        buffer_printf(text, "opening cycles gave %s", errno_name(pmu->cycles.code));
    else if (!pmu->cycles.ran)
        buffer_printf(text, "cycles opened, but never got a counter");
    else if (!rate)
        buffer_printf(text, "cycles counted %" PRIu64 " for %d instructions", pmu->cycles.count,
                      TRIAL_LOOP_INSTRUCTIONS);
    else if (pmu->overflows.code)
        buffer_printf(text, "cycles counted, but sampling them gave %s",
                      errno_name(pmu->overflows.code));
    else if (pmu->overflows.samples < OVERFLOWS_NEEDED)
        buffer_printf(text, "cycles counted, but their overflows brought %s",
                      pmu->overflows.samples ? "just one sample" : "no samples");
    else
        buffer_printf(text, "cycles counted at %.1f GHz and delivered samples", (double)rate / 1e9);
}

/* A thread may run on any kind of core, so the worst PMU decides. Returns that one. */
static const struct pmu_results *judge_pmus(struct probe_result *result)
{
    const struct trial_series *trials = &result->trials;
    const struct pmu_results *worst = trials->pmus;
    AUTO(buffer) struct buffer text = {0};

    for (size_t at = 1; at < trials->pmu_count; at++) {
        if (pmu_judge(result, &trials->pmus[at]) > pmu_judge(result, worst))
            worst = &trials->pmus[at];
    }
    result->vpmu = pmu_judge(result, worst);

    bool agree =
        (result->vpmu == VPMU_WORKING) == (result->advertised.advertisement == ADVERTISEMENT_PMU);

    buffer_printf(&text, "%s%s ", result->advertised.summary, agree ? ", and" : "; but");
    if (trials->pmu_count > 1 && result->vpmu != VPMU_WORKING)
        buffer_printf(&text, "on %s, ", worst->name);
    describe_trial(worst, &text);
    SAY(result->vpmu_facts, "%s", buffer_text(&text));
    return worst;
}

static const char *pmu_word(const struct probe_result *result)
{
    return result->platform.hypervisor == HYPERVISOR_NONE ? "PMU" : "vPMU";
}

static bool is_amd_guest(const struct platform *platform)
{
    return platform_is_guest(platform) &&
           (platform->vendor == VENDOR_AMD || platform->vendor == VENDOR_HYGON);
}

static bool check_hardware(const struct probe_result *result, const struct pmu_results *pmu,
                           struct error *blocker)
{
    if (result->vpmu == VPMU_WORKING)
        return true;
    if (pmu->overflows.ring_refused)
        return refusal_of_ring(result, pmu->overflows.code, blocker);
    if (result->vpmu == VPMU_DENIED)
        return refusal_of_sampler(result, SAMPLER_HARDWARE, pmu->cycles.code, blocker);

    AUTO(buffer) struct buffer remedy = {0};

    error_set(blocker, states[result->vpmu].reason, pmu_word(result));
    error_set(blocker, "%s: %s", blocker->message, result->vpmu_facts);
    advise_on_pmu(result, &remedy);
    return error_remedy(blocker, "%s", buffer_text(&remedy));
}

static bool check_timer(const struct probe_result *result, struct error *blocker)
{
    const struct trial_samples *timer = &result->trials.timer;

    if (timer->ring_refused)
        return refusal_of_ring(result, timer->code, blocker);
    if (timer->code)
        return refusal_of_sampler(result, SAMPLER_TIMER, timer->code, blocker);
    return timer->samples || error_set(blocker, "perf's timer opened, but delivered no samples");
}

#define KVM_HOST_REASON "this machine runs KVM guests, whose time its counters leave out"

/* Each running guest holds a reference to the module. */
static bool runs_kvm_guests(const struct facts *facts)
{
    return facts_number(facts, FILE_KVM_INTEL_USERS) > 0 ||
           facts_number(facts, FILE_KVM_AMD_USERS) > 0;
}

static void choose(struct probe_result *result)
{
    struct assessment *assessment = &result->assessment;
    bool hardware = assessment->samplers[SAMPLER_HARDWARE].works;
    bool timer = assessment->samplers[SAMPLER_TIMER].works;
    const char *no_timer = assessment->samplers[SAMPLER_TIMER].blocker.message;
    const char *vendor = result->platform.vendor == VENDOR_AMD ? "an AMD" : "a Hygon";
    char no_pmu[64] = "";

    if (!hardware)
        SAY(no_pmu, states[result->vpmu].reason, pmu_word(result));

    if (hardware && timer && runs_kvm_guests(&result->facts)) {
        assessment->sampler = SAMPLER_TIMER;
        SAY(assessment->reason, KVM_HOST_REASON);
    } else if (hardware && !(timer && is_amd_guest(&result->platform))) {
        assessment->sampler = SAMPLER_HARDWARE;
        SAY(assessment->reason, "the %s counted and delivered samples in a trial",
            pmu_word(result));
    } else if (timer) {
        assessment->sampler = SAMPLER_TIMER;
        if (hardware)
            SAY(assessment->reason,
                "this is %s guest; its counters passed the trial, and -e cycles or --sampler "
                "hardware uses them",
                vendor);
        else if (is_amd_guest(&result->platform))
            SAY(assessment->reason, "this is %s guest, and %s", vendor, no_pmu);
        else
            SAY(assessment->reason, "%s", no_pmu);
    } else {
        const char *no_ptrace = assessment->samplers[SAMPLER_PTRACE].blocker.message;
        bool one_cause = result->vpmu == VPMU_DENIED;

        assessment->sampler = SAMPLER_NONE;
        SAY(assessment->reason, "%s%s%s%s%s", one_cause ? "" : no_pmu, one_cause ? "" : ", and ",
            no_timer, *no_ptrace ? "; and " : "", no_ptrace);
    }
}

static void decide_by_trials(struct probe_result *result)
{
    const struct pmu_results *pmu = judge_pmus(result);
    struct assessment *assessment = &result->assessment;
    struct sampler_verdict *samplers = assessment->samplers;
    int ptrace_code = result->trials.ptrace_code;

    samplers[SAMPLER_HARDWARE].works =
        check_hardware(result, pmu, &samplers[SAMPLER_HARDWARE].blocker);
    samplers[SAMPLER_TIMER].works = check_timer(result, &samplers[SAMPLER_TIMER].blocker);
    samplers[SAMPLER_PTRACE].works =
        !ptrace_code ||
        refusal_of_sampler(result, SAMPLER_PTRACE, ptrace_code, &samplers[SAMPLER_PTRACE].blocker);
    choose(result);

    for (size_t at = 0; result->vpmu == VPMU_WORKING && at < result->trials.pmu_count; at++) {
        pmu = &result->trials.pmus[at];
        assessment->cycles_per_second =
            MAX(assessment->cycles_per_second, plausible_cycle_rate(&pmu->cycles));
        assessment->hardware_sample_cost =
            MAX(assessment->hardware_sample_cost, pmu->overflows.cost);
    }
}

/* What root could expect on the machine of a capture, if all that is advertised holds. */
static void forecast(struct probe_result *result)
{
    const struct platform *platform = &result->platform;
    struct assessment *assessment = &result->assessment;
    struct sampler_verdict *samplers = assessment->samplers;
    enum advertisement advertisement = result->advertised.advertisement;
    bool has_perf = platform->kernel != KERNEL_GVISOR && platform->kernel != KERNEL_WSL1;
    bool has_pmu = advertisement == ADVERTISEMENT_PMU ||
                   (!advertisement && platform->hypervisor == HYPERVISOR_NONE);

    result->vpmu = VPMU_UNTESTED;
    SAY(result->vpmu_facts, "%s; only a trial on the machine shows what works",
        result->advertised.summary);
    samplers[SAMPLER_PTRACE].works =
        facts_number(&result->facts, FILE_PTRACE_SCOPE) < 3 ||
        refusal_of_sampler(result, SAMPLER_PTRACE, EPERM, &samplers[SAMPLER_PTRACE].blocker);
    samplers[SAMPLER_TIMER].works =
        has_perf ||
        refusal_of_sampler(result, SAMPLER_TIMER, ENODEV, &samplers[SAMPLER_TIMER].blocker);
    if (!has_perf) {
        samplers[SAMPLER_HARDWARE] = samplers[SAMPLER_TIMER];
        assessment->sampler = SAMPLER_NONE;
        SAY(assessment->reason, "%s", samplers[SAMPLER_TIMER].blocker.message);
        return;
    }
    samplers[SAMPLER_HARDWARE].works =
        has_pmu || error_set(&samplers[SAMPLER_HARDWARE].blocker, "%s", result->advertised.summary);
    assessment->sampler = has_pmu && !is_amd_guest(platform) && !runs_kvm_guests(&result->facts)
                              ? SAMPLER_HARDWARE
                              : SAMPLER_TIMER;
    if (has_pmu && runs_kvm_guests(&result->facts))
        SAY(assessment->reason, KVM_HOST_REASON);
    else if (is_amd_guest(platform))
        SAY(assessment->reason, "this is %s guest",
            platform->vendor == VENDOR_AMD ? "an AMD" : "a Hygon");
    else if (has_pmu)
        SAY(assessment->reason, "%s, though only a trial can confirm it",
            advertisement ? "a PMU is advertised" : "bare metal has a PMU");
    else
        SAY(assessment->reason, "no usable %s is advertised", pmu_word(result));
}

void probe_decide(struct probe_result *result)
{
    AUTO(buffer) struct buffer description = {0};
    const struct platform *platform = &result->platform;
    struct assessment *assessment = &result->assessment;

    platform_identify(&result->facts, &result->platform);
    advertised_read(&result->facts, platform, &result->advertised);
    platform_describe(platform, &description);
    *assessment = (struct assessment){
        .hypervisor = hypervisor_key(platform->hypervisor),
        .is_guest = platform_is_guest(platform),
        .has_steal_clock = platform->has_steal_clock,
    };
    SAY(assessment->platform, "%s", buffer_text(&description));
    SAY(assessment->instance_type, "%s", platform->instance_type);
    if (result->trials.were_run)
        decide_by_trials(result);
    else
        forecast(result);
}
