/* From evidence and trials to a verdict on the PMU and a choice of sampler. No I/O. */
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

static bool perf_is_refused(const struct experiments *experiments)
{
    return experiments->timer.code && !experiments->timer.ring_refused;
}

enum vpmu pmu_judge(const struct survey *survey, const struct pmu_results *pmu)
{
    int code = pmu->cycles.code;

    if (is_denial(code) || (code && perf_is_refused(&survey->experiments)))
        return VPMU_DENIED;
    if (code == EBUSY || pmu->overflows.ring_refused)
        return VPMU_DENIED;
    if (code == ENOENT || code == ENODEV || code == EOPNOTSUPP)
        return VPMU_ABSENT;
    if (code)
        return survey->advertised.promise == PROMISE_PMU ? VPMU_BROKEN : VPMU_ABSENT;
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
static const struct pmu_results *judge_pmus(struct survey *survey)
{
    const struct experiments *experiments = &survey->experiments;
    const struct pmu_results *worst = experiments->pmus;
    AUTO(buffer) struct buffer text = {0};

    for (size_t at = 1; at < experiments->pmu_count; at++) {
        if (pmu_judge(survey, &experiments->pmus[at]) > pmu_judge(survey, worst))
            worst = &experiments->pmus[at];
    }
    survey->vpmu = pmu_judge(survey, worst);

    bool agree = (survey->vpmu == VPMU_WORKING) == (survey->advertised.promise == PROMISE_PMU);

    buffer_printf(&text, "%s%s ", survey->advertised.summary, agree ? ", and" : "; but");
    if (experiments->pmu_count > 1 && survey->vpmu != VPMU_WORKING)
        buffer_printf(&text, "on %s, ", worst->name);
    describe_trial(worst, &text);
    SAY(survey->vpmu_evidence, "%s", buffer_text(&text));
    return worst;
}

static const char *pmu_word(const struct survey *survey)
{
    return survey->platform.hypervisor == HYPERVISOR_NONE ? "PMU" : "vPMU";
}

static bool is_amd_guest(const struct platform *platform)
{
    return platform_is_guest(platform) &&
           (platform->vendor == VENDOR_AMD || platform->vendor == VENDOR_HYGON);
}

static bool check_hardware(const struct survey *survey, const struct pmu_results *pmu,
                           struct error *obstacle)
{
    if (survey->vpmu == VPMU_WORKING)
        return true;
    if (pmu->overflows.ring_refused)
        return refusal_of_ring(survey, pmu->overflows.code, obstacle);
    if (survey->vpmu == VPMU_DENIED)
        return refusal_of_sampler(survey, SAMPLER_HARDWARE, pmu->cycles.code, obstacle);

    AUTO(buffer) struct buffer remedy = {0};

    error_set(obstacle, states[survey->vpmu].reason, pmu_word(survey));
    error_set(obstacle, "%s: %s", obstacle->message, survey->vpmu_evidence);
    advise_on_pmu(survey, &remedy);
    return error_remedy(obstacle, "%s", buffer_text(&remedy));
}

static bool check_timer(const struct survey *survey, struct error *obstacle)
{
    const struct trial_samples *timer = &survey->experiments.timer;

    if (timer->ring_refused)
        return refusal_of_ring(survey, timer->code, obstacle);
    if (timer->code)
        return refusal_of_sampler(survey, SAMPLER_TIMER, timer->code, obstacle);
    return timer->samples || error_set(obstacle, "perf's timer opened, but delivered no samples");
}

static void choose(struct survey *survey)
{
    struct assessment *result = &survey->assessment;
    bool hardware = result->samplers[SAMPLER_HARDWARE].works;
    bool timer = result->samplers[SAMPLER_TIMER].works;
    const char *no_timer = result->samplers[SAMPLER_TIMER].obstacle.message;
    const char *vendor = survey->platform.vendor == VENDOR_AMD ? "an AMD" : "a Hygon";
    char no_pmu[64] = "";

    if (!hardware)
        SAY(no_pmu, states[survey->vpmu].reason, pmu_word(survey));

    if (hardware && !(timer && is_amd_guest(&survey->platform))) {
        result->sampler = SAMPLER_HARDWARE;
        SAY(result->reason, "the %s counted and delivered samples in a trial", pmu_word(survey));
    } else if (timer) {
        result->sampler = SAMPLER_TIMER;
        if (hardware)
            SAY(result->reason,
                "this is %s guest; its counters passed the trial, and -e cycles or --sampler "
                "hardware uses them",
                vendor);
        else if (is_amd_guest(&survey->platform))
            SAY(result->reason, "this is %s guest, and %s", vendor, no_pmu);
        else
            SAY(result->reason, "%s", no_pmu);
    } else {
        const char *no_ptrace = result->samplers[SAMPLER_PTRACE].obstacle.message;
        bool one_cause = survey->vpmu == VPMU_DENIED;

        result->sampler = SAMPLER_NONE;
        SAY(result->reason, "%s%s%s%s%s", one_cause ? "" : no_pmu, one_cause ? "" : ", and ",
            no_timer, *no_ptrace ? "; and " : "", no_ptrace);
    }
}

static void decide_by_trials(struct survey *survey)
{
    const struct pmu_results *pmu = judge_pmus(survey);
    struct assessment *result = &survey->assessment;
    struct sampler_verdict *samplers = result->samplers;
    int ptrace_code = survey->experiments.ptrace_code;

    samplers[SAMPLER_HARDWARE].works =
        check_hardware(survey, pmu, &samplers[SAMPLER_HARDWARE].obstacle);
    samplers[SAMPLER_TIMER].works = check_timer(survey, &samplers[SAMPLER_TIMER].obstacle);
    samplers[SAMPLER_PTRACE].works =
        !ptrace_code ||
        refusal_of_sampler(survey, SAMPLER_PTRACE, ptrace_code, &samplers[SAMPLER_PTRACE].obstacle);
    choose(survey);

    for (size_t at = 0; survey->vpmu == VPMU_WORKING && at < survey->experiments.pmu_count; at++) {
        pmu = &survey->experiments.pmus[at];
        result->cycles_per_second =
            MAX(result->cycles_per_second, plausible_cycle_rate(&pmu->cycles));
        result->hardware_sample_cost = MAX(result->hardware_sample_cost, pmu->overflows.cost);
    }
}

/* What root could expect on the machine of a capture, if all that is advertised holds. */
static void forecast(struct survey *survey)
{
    const struct platform *platform = &survey->platform;
    struct assessment *result = &survey->assessment;
    struct sampler_verdict *samplers = result->samplers;
    enum promise promise = survey->advertised.promise;
    bool has_perf = platform->kernel != KERNEL_GVISOR && platform->kernel != KERNEL_WSL1;
    bool has_pmu = promise == PROMISE_PMU || (!promise && platform->hypervisor == HYPERVISOR_NONE);

    survey->vpmu = VPMU_UNTESTED;
    SAY(survey->vpmu_evidence, "%s; only a trial on the machine shows what works",
        survey->advertised.summary);
    samplers[SAMPLER_PTRACE].works =
        evidence_number(&survey->evidence, FILE_PTRACE_SCOPE) < 3 ||
        refusal_of_sampler(survey, SAMPLER_PTRACE, EPERM, &samplers[SAMPLER_PTRACE].obstacle);
    samplers[SAMPLER_TIMER].works =
        has_perf ||
        refusal_of_sampler(survey, SAMPLER_TIMER, ENODEV, &samplers[SAMPLER_TIMER].obstacle);
    if (!has_perf) {
        samplers[SAMPLER_HARDWARE] = samplers[SAMPLER_TIMER];
        result->sampler = SAMPLER_NONE;
        SAY(result->reason, "%s", samplers[SAMPLER_TIMER].obstacle.message);
        return;
    }
    samplers[SAMPLER_HARDWARE].works = has_pmu || error_set(&samplers[SAMPLER_HARDWARE].obstacle,
                                                            "%s", survey->advertised.summary);
    result->sampler = has_pmu && !is_amd_guest(platform) ? SAMPLER_HARDWARE : SAMPLER_TIMER;
    if (is_amd_guest(platform))
        SAY(result->reason, "this is %s guest",
            platform->vendor == VENDOR_AMD ? "an AMD" : "a Hygon");
    else if (has_pmu)
        SAY(result->reason, "%s, though only a trial can confirm it",
            promise ? "a PMU is advertised" : "bare metal has a PMU");
    else
        SAY(result->reason, "no usable %s is advertised", pmu_word(survey));
}

void survey_decide(struct survey *survey)
{
    AUTO(buffer) struct buffer description = {0};
    const struct platform *platform = &survey->platform;
    struct assessment *result = &survey->assessment;

    platform_identify(&survey->evidence, &survey->platform);
    advertised_read(&survey->evidence, platform, &survey->advertised);
    platform_describe(platform, &description);
    *result = (struct assessment){
        .hypervisor = hypervisor_key(platform->hypervisor),
        .is_guest = platform_is_guest(platform),
        .has_steal_clock = platform->has_steal_clock,
    };
    SAY(result->platform, "%s", buffer_text(&description));
    SAY(result->instance_type, "%s", platform->instance_type);
    if (survey->experiments.were_run)
        decide_by_trials(survey);
    else
        forecast(survey);
}
