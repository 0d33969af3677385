/* The probe's verdict on tables of evidence and trials, with no machine. */
#include "common/clock.h"
#include "common/text.h"
#include "probe/advice.h"
#include "probe/refusal.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <linux/capability.h>

#define INTEL "0 0: eax=16 ebx=756e6547 ecx=6c65746e edx=49656e69\n"
#define AMD "0 0: eax=10 ebx=68747541 ecx=444d4163 edx=69746e65\n"
#define HYGON "0 0: eax=10 ebx=6f677948 ecx=656e6975 edx=6e65476e\n"
#define METAL "1 0: eax=0 ebx=0 ecx=0 edx=0\n"
#define KVM                                 \
    "1 0: eax=0 ebx=0 ecx=80000000 edx=0\n" \
    "40000000 0: eax=40000001 ebx=4b4d564b ecx=564b4d56 edx=4d\n"
#define NO_COUNTERS "a 0: eax=0 ebx=0 ecx=0 edx=0\n"
#define COUNTERS "a 0: eax=7300802 ebx=0 ecx=0 edx=603\n"
#define AMD_COUNTERS "80000001 0: eax=0 ebx=0 ecx=800000 edx=0\n"

#define COUNTED(cycles_) .cycles = {.ran = true, .count = (cycles_), .cpu_time = MILLISECOND}

static const struct pmu_results sound = {"cpu_core", COUNTED(3000000), .overflows.samples = 9};
static const struct pmu_results silent = {"cpu_atom", COUNTED(3000000)};
static const struct pmu_results fires_once = {"cpu", COUNTED(3000000), .overflows.samples = 1};
static const struct pmu_results no_interrupt = {"cpu", COUNTED(3000000),
                                                .overflows.code = EOPNOTSUPP};
static const struct pmu_results zeros = {"cpu", COUNTED(0)};
static const struct pmu_results wild = {"cpu", COUNTED(UINT64_C(1) << 47), .overflows.samples = 9};
static const struct pmu_results starved = {.name = "cpu"};
static const struct pmu_results missing = {"cpu", .cycles.code = ENOENT};
static const struct pmu_results invalid = {"cpu", .cycles.code = EINVAL};
static const struct pmu_results busy = {"cpu", .cycles.code = EBUSY};
static const struct pmu_results forbidden = {"cpu", .cycles.code = EACCES};

static void set_up(struct probe_result *result, const char *cpuid, const struct pmu_results *pmu)
{
    *result = (struct probe_result){
        .access = {.user = {1000, "deploy"}, .gid = 1000},
        .trials = {.were_run = true, .timer.samples = 1, .pmus = {*pmu}, .pmu_count = 1},
    };
    cpuid_parse(&result->facts.cpuid, cpuid);
}

static void test_the_sampler_follows_from_the_trial_and_the_vendor(UNUSED void **state)
{
    static const struct {
        const char *cpuid;
        const struct pmu_results *pmu;
        const char *vpmu, *sampler, *reason;
    } cases[] = {
        {INTEL KVM COUNTERS, &sound, "working", "hardware", "counted and delivered"},
        {INTEL KVM NO_COUNTERS, &sound, "working", "hardware", "counted and delivered"},
        {INTEL KVM NO_COUNTERS, &missing, "absent", "timer", "there is no vPMU"},
        {INTEL KVM NO_COUNTERS, &invalid, "absent", "timer", "there is no vPMU"},
        {INTEL KVM COUNTERS, &missing, "absent", "timer", "there is no vPMU"},
        {INTEL KVM COUNTERS, &invalid, "broken", "timer", "failed its trial"},
        {INTEL KVM COUNTERS, &zeros, "broken", "timer", "failed its trial"},
        {INTEL KVM COUNTERS, &wild, "broken", "timer", "failed its trial"},
        {INTEL KVM COUNTERS, &starved, "broken", "timer", "failed its trial"},
        {INTEL KVM COUNTERS, &silent, "counting-only", "timer", "delivers no samples"},
        {INTEL KVM COUNTERS, &fires_once, "counting-only", "timer", "delivers no samples"},
        {INTEL KVM COUNTERS, &no_interrupt, "counting-only", "timer", "delivers no samples"},
        {INTEL KVM COUNTERS, &busy, "denied", "timer", "may not be used"},
        {INTEL METAL COUNTERS, &sound, "working", "hardware", "the PMU counted"},
        {AMD KVM AMD_COUNTERS, &sound, "working", "timer", "--sampler hardware uses them"},
        {AMD KVM, &sound, "working", "timer", "an AMD guest; its counters passed"},
        {AMD KVM AMD_COUNTERS, &zeros, "broken", "timer", "AMD guest, and the vPMU failed"},
        {AMD KVM, &missing, "absent", "timer", "AMD guest, and there is no vPMU"},
        {HYGON KVM AMD_COUNTERS, &sound, "working", "timer", "a Hygon guest"},
        {AMD METAL AMD_COUNTERS, &sound, "working", "hardware", "the PMU counted"},
    };

    TABLE_EACH (row, cases) {
        struct probe_result result;

        set_up(&result, row->cpuid, row->pmu);
        probe_decide(&result);
        assert_contains(result.assessment.reason, row->reason);
        assert_string_equal(vpmu_key(result.vpmu), row->vpmu);
        assert_string_equal(sampler_name(result.assessment.sampler), row->sampler);
        assert_int_equal(result.assessment.samplers[SAMPLER_HARDWARE].works, row->pmu == &sound);
    }
}

static void test_a_advertisement_that_the_trial_breaks_is_shown_as_such(UNUSED void **state)
{
    struct probe_result result;

    set_up(&result, INTEL KVM COUNTERS, &zeros);
    probe_decide(&result);
    assert_string_equal(result.vpmu_facts, "CPUID advertises 8 counters and 3 fixed ones; but "
                                           "cycles counted 0 for 2000000 instructions");
}

static void test_a_hybrid_cpu_needs_both_of_its_pmus(UNUSED void **state)
{
    struct probe_result result;

    set_up(&result, INTEL METAL COUNTERS, &sound);
    result.trials.pmus[result.trials.pmu_count++] = silent;
    probe_decide(&result);
    assert_int_equal(result.assessment.sampler, SAMPLER_TIMER);
    assert_contains(result.vpmu_facts, "on cpu_atom, ");

    result.trials.pmus[1].overflows.samples = 9;
    probe_decide(&result);
    assert_int_equal(result.assessment.sampler, SAMPLER_HARDWARE);
    assert_int_equal(result.assessment.cycles_per_second, 3000000000);
}

static void test_a_refusal_of_perf_is_traced_to_its_cause(UNUSED void **state)
{
    static const struct {
        const char *paranoid, *scope;
        uint64_t capabilities;
        enum seccomp_verdict seccomp;
        enum facts_file container;
        enum sampler_kind sampler; /* the best that works */
        const char *reason, *remedy;
    } cases[] = {
        {"3", "1", .sampler = SAMPLER_PTRACE, "paranoid is 3", "perf_event_paranoid=2"},
        {"4", "1", .sampler = SAMPLER_PTRACE, "paranoid is 4", "perf_event_paranoid=2"},
        {"3", "1", 1ULL << CAP_PERFMON, .sampler = SAMPLER_PTRACE, "lack CAP_SYS_ADMIN", "sysctl"},
        {"2", "0", 0, SECCOMP_DENIES, FILE_DOCKER, SAMPLER_PTRACE, "seccomp", "--cap-add PERFMON"},
        {"3", "0", 0, SECCOMP_DENIES, FILE_DOCKER, SAMPLER_PTRACE, "seccomp",
         "--cap-add SYS_ADMIN"},
        {"2", "0", 0, SECCOMP_DENIES, FILE_PODMAN, SAMPLER_PTRACE, "seccomp", "PERFMON,SYS_ADMIN"},
        {"2", "0", 0, SECCOMP_KILLS, .sampler = SAMPLER_PTRACE, "seccomp", "SystemCallFilter="},
        {"2", "0", .sampler = SAMPLER_PTRACE, "EACCES", "SELinux"},
        {"3", "2", .sampler = SAMPLER_NONE, "ptrace_scope is 2", "perf_event_paranoid=2"},
        {"3", "3", .sampler = SAMPLER_NONE, "forbids ptrace to everyone", "perf_event_paranoid=2"},
    };

    TABLE_EACH (row, cases) {
        AUTO(probe_result) struct probe_result result;
        struct remedies remedies;

        set_up(&result, INTEL KVM COUNTERS, &forbidden);
        result.trials.timer = (struct trial_samples){.code = EACCES};
        result.trials.ptrace_code = row->sampler == SAMPLER_NONE ? EPERM : 0;
        result.access.capabilities = row->capabilities;
        result.access.perf_seccomp = row->seccomp;
        result.facts.files[FILE_PARANOID] = text_copy(row->paranoid);
        result.facts.files[FILE_PTRACE_SCOPE] = text_copy(row->scope);
        if (row->container)
            result.facts.files[row->container] = text_copy("");
        probe_decide(&result);
        advise(&result, &remedies);
        assert_int_equal(result.vpmu, VPMU_DENIED);
        assert_int_equal(result.assessment.sampler, SAMPLER_NONE);
        assert_int_equal(result.assessment.samplers[SAMPLER_PTRACE].works,
                         row->sampler == SAMPLER_PTRACE);
        assert_contains(result.assessment.reason, row->reason);
        assert_contains(remedies.items[0], row->remedy);
    }
}

static void test_locked_memory_is_blamed_for_a_refused_ring(UNUSED void **state)
{
    struct probe_result result;

    set_up(&result, INTEL KVM NO_COUNTERS, &missing);
    result.trials.timer = (struct trial_samples){.code = EPERM, .ring_refused = true};
    probe_decide(&result);
    assert_int_equal(result.assessment.sampler, SAMPLER_NONE);
    assert_contains(result.assessment.reason, "locked memory");
}

static void test_a_refused_process_is_explained(UNUSED void **state)
{
    static const struct {
        struct target_credentials subject;
        enum sampler_kind sampler;
        const char *message, *remedy;
    } cases[] = {
        {{.owner = {70, "postgres"}, .is_dumpable = true},
         SAMPLER_TIMER,
         "cannot profile 812 (postgres): it belongs to user postgres, and you are deploy",
         "or as postgres: sudo -u postgres "},
        {{.owner.uid = 1000, .has_mixed_ids = true}, SAMPLER_TIMER, "set-user-ID", "run as root"},
        {{.owner.uid = 1000, .gid = 1000}, SAMPLER_TIMER, "not dumpable", "run as root"},
        {{.owner.uid = 1000, .gid = 1000, .is_dumpable = true},
         SAMPLER_PTRACE,
         "ptrace_scope is 1",
         "--sampler ptrace -- COMMAND"},
        {{.tracer = 9, .tracer_name = "gdb"}, SAMPLER_PTRACE, "9 (gdb) is tracing", "detach gdb"},
    };
    AUTO(probe_result) struct probe_result result;

    set_up(&result, INTEL KVM, &missing);
    result.facts.files[FILE_PTRACE_SCOPE] = text_copy("1");
    TABLE_EACH (row, cases) {
        struct target_credentials subject = row->subject;
        struct error error;

        subject.pid = 812;
        subject.exists = true;
        memcpy(subject.name, "postgres", sizeof("postgres"));
        refusal_of_process(&result, &subject, row->sampler, EPERM, &error);
        assert_contains(error.message, row->message);
        assert_contains(error.remedy, row->remedy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_sampler_follows_from_the_trial_and_the_vendor),
        cmocka_unit_test(test_a_advertisement_that_the_trial_breaks_is_shown_as_such),
        cmocka_unit_test(test_a_hybrid_cpu_needs_both_of_its_pmus),
        cmocka_unit_test(test_a_refusal_of_perf_is_traced_to_its_cause),
        cmocka_unit_test(test_locked_memory_is_blamed_for_a_refused_ring),
        cmocka_unit_test(test_a_refused_process_is_explained),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
