#include "probe/trial_series.h"

#include "common/clock.h"
#include "probe/assessment.h"
#include "probe/event/perf_syscall.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMER_PERIOD (250 * MICROSECOND)
#define OVERFLOWS_PER_SECOND 2000
#define OVERFLOWS_WANTED 9

/* Anyone whom perf serves at all may measure their own user code. */
static struct perf_event_attr user_event(uint32_t type, uint64_t config)
{
    return (struct perf_event_attr){
        .type = type,
        .config = config,
        .exclude_kernel = 1,
        .exclude_callchain_kernel = 1,
        .exclude_hv = 1,
    };
}

uint64_t plausible_cycle_rate(const struct trial_count *cycles)
{
    double rate = (double)cycles->count * SECOND / (double)MAX(cycles->cpu_time, 1);

    /* No core takes more than four branches in a cycle. */
    if (cycles->count < TRIAL_LOOP_INSTRUCTIONS / 8 || rate < 20e6 || rate > 20e9)
        return 0;
    return (uint64_t)rate;
}

/* The best of three: a run that the hypervisor interrupted makes the clock seem slow. */
static struct trial_count count_cycles(const struct perf_event_attr *cycles, int cpu)
{
    struct trial_count best = trial_count(cycles, cpu, trial_loop);

    for (int again = 0; again < 2 && best.ran; again++) {
        struct trial_count next = trial_count(cycles, cpu, trial_loop);

        if (plausible_cycle_rate(&next) > plausible_cycle_rate(&best))
            best = next;
    }
    return best;
}

static void try_extras(const struct perf_event_attr *cycles, int cpu, struct pmu_results *pmu)
{
    struct perf_event_attr instructions = *cycles, precise = *cycles, branches = *cycles;

    instructions.config = PERF_COUNT_HW_INSTRUCTIONS;
    pmu->instructions = trial_count(&instructions, cpu, trial_loop);
    pmu->counters = trial_group_size(cycles, cpu);
    if (!pmu->overflows.samples)
        return;
    /* Arm's driver accepts the request and ignores it, so go by the samples. */
    precise.precise_ip = 2;
    pmu->precise_events = trial_sample(&precise, cpu, trial_short_loop, 3).exact > 0;
    branches.sample_type = PERF_SAMPLE_BRANCH_STACK;
    branches.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY;
    pmu->branch_records = trial_sample(&branches, cpu, trial_short_loop, 3).with_branches > 0;
}

/* Given a CPU, the kernel hands a generic event to that CPU's PMU. */
static void try_pmu(int cpu, bool thorough, struct pmu_results *pmu)
{
    struct perf_event_attr cycles = user_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);

    pmu->cycles = count_cycles(&cycles, cpu);
    cycles.sample_period = plausible_cycle_rate(&pmu->cycles) / OVERFLOWS_PER_SECOND;
    if (!cycles.sample_period)
        return;
    pmu->overflows = trial_sample(&cycles, cpu, trial_short_loop, OVERFLOWS_WANTED);
    if (thorough)
        try_extras(&cycles, cpu, pmu);
}

/* False if this thread may run on none of the PMU's CPUs. */
static bool try_source(const struct event_source *source, bool thorough, struct pmu_results *pmu)
{
    AUTO(array) cpu_list cpus = {0};

    snprintf(pmu->name, sizeof(pmu->name), "%s", source->name);
    cpu_list_parse(source->cpus, &cpus);
    ARRAY_EACH (cpu, &cpus) {
        try_pmu(*cpu, thorough, pmu);
        if (pmu->cycles.code != EXDEV)
            return true;
    }
    return false;
}

static void try_pmus(const struct facts *facts, bool thorough, struct trial_series *results)
{
    for (size_t at = 0; at < facts->source_count && results->pmu_count < LENGTH(results->pmus);
         at++)
        results->pmu_count +=
            try_source(&facts->sources[at], thorough, &results->pmus[results->pmu_count]);
    if (results->pmu_count)
        return;
    results->pmus[0] = (struct pmu_results){.name = "cpu"};
    try_pmu(TRIAL_ANY_CPU, thorough, &results->pmus[results->pmu_count++]);
}

/* Under emulation, the ticks of a short workload can all fall in the kernel, where none counts. */
static struct trial_samples try_timer(void)
{
    struct perf_event_attr timer = user_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);

    timer.sample_period = TIMER_PERIOD;

    struct trial_samples result = trial_sample(&timer, TRIAL_ANY_CPU, trial_short_loop, 1);

    if (result.code || result.samples)
        return result;
    timer.sample_period = 8 * TIMER_PERIOD;
    return trial_sample(&timer, TRIAL_ANY_CPU, trial_loop, 1);
}

/* The trial's samples have no stack. Copying one adds about two fifths. */
int64_t timer_sample_cost(void)
{
    struct perf_event_attr timer = user_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);

    timer.sample_period = TIMER_PERIOD / 2;
    return trial_sample(&timer, TRIAL_ANY_CPU, trial_short_loop, 7).cost * 7 / 5;
}

static int try_ptrace(void)
{
    pid_t parent = getpid(), child = fork();
    int status;

    if (child < 0)
        return errno;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (getppid() == parent)
            pause();
        _exit(0);
    }

    int code = ptrace(PTRACE_SEIZE, child, NULL, NULL) == 0 ? 0 : errno;

    kill(child, SIGKILL);
    while (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFSTOPPED(status))
        continue;
    return code;
}

int try_timer_on(pid_t pid, int cpu, bool with_kernel)
{
    struct perf_event_attr timer = user_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);

    timer.disabled = 1;
    timer.sample_period = SECOND;
    timer.sample_type = PERF_SAMPLE_CALLCHAIN;
    timer.exclude_kernel = timer.exclude_callchain_kernel = !with_kernel;

    AUTO_CLOSE int fd = perf_open(&timer, pid, cpu, -1);

    return fd < 0 ? errno : 0;
}

/* Holds a ring for each of `count` CPUs at once. Returns the errno, or 0. */
static int try_rings(long count)
{
    struct perf_event_attr owner = user_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    AUTO(array) ARRAY(void *) rings = {0};
    size_t size = getpagesize() + SMALLEST_RING;
    int code = 0;

    owner.disabled = 1;
    while (!code && count-- > 0) {
        AUTO_CLOSE int fd = perf_open(&owner, 0, -1, -1);
        void *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

        if (ring == MAP_FAILED)
            code = errno;
        else
            ARRAY_PUSH(&rings, ring);
    }
    ARRAY_EACH (ring, &rings)
        munmap(*ring, size);
    return code;
}

/* The trials' own ring is smaller than a sampler's. */
static void try_locked_memory(struct trial_series *trials)
{
    int code = trials->timer.code ? 0 : try_rings(sysconf(_SC_NPROCESSORS_ONLN));

    if (!code)
        return;
    trials->timer = (struct trial_samples){.code = code, .ring_refused = true};
    for (size_t at = 0; at < trials->pmu_count; at++) {
        if (trials->pmus[at].overflows.samples)
            trials->pmus[at].overflows = trials->timer;
    }
}

/* Hidden addresses read as zeros. So may those of per-CPU data, which come before the code. */
static bool sees_kernel_addresses(void)
{
    FILE *symbols = fopen("/proc/kallsyms", "re");
    unsigned long long address = 0;
    char type = 0;

    if (!symbols)
        return false;
    while (type != 'T' && fscanf(symbols, "%llx %c %*[^\n]", &address, &type) == 2)
        continue;
    fclose(symbols);
    return address != 0;
}

void trial_series_run(const struct facts *facts, const struct access *access, bool thorough,
                      struct trial_series *trials)
{
    *trials = (struct trial_series){
        .were_run = true,
        .ptrace_code = access->ptrace_seccomp == SECCOMP_KILLS ? EPERM : try_ptrace(),
    };
    if (access->perf_seccomp == SECCOMP_KILLS) {
        trials->timer.code = EPERM;
        trials->pmus[trials->pmu_count++] = (struct pmu_results){"cpu", .cycles.code = EPERM};
        return;
    }
    trials->timer = try_timer();
    try_pmus(facts, thorough, trials);
    if (!thorough)
        return;
    try_locked_memory(trials);
    trials->kernel_stacks = try_timer_on(0, -1, true) == 0;
    trials->kernel_symbolizer = sees_kernel_addresses();
    trials->per_cpu_events = try_timer_on(-1, MAX(sched_getcpu(), 0), false) == 0;
}
