#include "agent/bpf/sample_filter.h"
#include "agent/commands/commands.h"
#include "agent/commands/probe_findings.h"
#include "agent/commands/shared_options.h"
#include "agent/runtime/process_runtimes.h"
#include "common/intern.h"
#include "common/log.h"
#include "common/task.h"
#include "common/terminal.h"
#include "common/text.h"
#include "probe/platform/capture_folder.h"

#include <unistd.h>

struct probe_settings {
    bool json, events;
    const char *required;
    struct selection targets;
    const char *capture, *from;
};

static bool option_required(void *field, const char *text, struct error *error)
{
    *(const char **)field = text;
    return text_equal(text, "auto") || sampler_named(text) != SAMPLER_NONE ||
           error_usage(error, "'%s' is none of auto, hardware, timer and ptrace", text);
}

static const struct option_spec probe_options[] = {
    {"json", 0, NULL, option_flag, offsetof(struct probe_settings, json), "print one JSON object",
     NULL},
    {"require", 0, "SAMPLER", option_required, offsetof(struct probe_settings, required),
     "exit with 3 unless hardware, timer or ptrace works (with targets, on every one of "
     "them); auto asks for hardware or timer",
     NULL},
    {"events", 0, NULL, option_flag, offsetof(struct probe_settings, events),
     "list those of the common events that really count here", NULL},
    {"capture", 0, "DIR", option_text, offsetof(struct probe_settings, capture),
     "also save the evidence in a new folder, without serial numbers or UUIDs", NULL},
    {"from", 0, "DIR", option_text, offsetof(struct probe_settings, from),
     "judge a capture, and read nothing of this machine", NULL},
    {0},
};

static bool check_settings(const struct probe_settings *settings, struct error *error)
{
    const char *live = settings->capture                         ? "--capture"
                       : !selection_is_empty(&settings->targets) ? "a target"
                       : settings->events                        ? "--events"
                                                                 : NULL;

    if (!settings->from || !live)
        return true;
    error_usage(error, "%s looks at this machine, and --from at a capture", live);
    return error_remedy(error, "give one of them");
}

static void findings_auto(struct findings *findings)
{
    probe_result_release(&findings->result);
    ARRAY_EACH (process, &findings->processes)
        symbol_check_release(&process->symbols);
    ARRAY_RELEASE(&findings->processes);
    ARRAY_RELEASE(&findings->events);
}

static void examine_process(struct findings *findings, pid_t pid)
{
    struct process_findings process = {0};

    pid = task_process_of(pid) ?: pid;
    attach_check_try(&findings->result, pid, &process.check);
    if (attach_check_has_sampler(&process.check))
        symbol_check_gather(pid,
                            process.check.sampler == SAMPLER_NONE ? NULL : findings->why_no_capture,
                            &process.symbols);
    ARRAY_PUSH(&findings->processes, process);
}

/* Of many processes that run one program as one user, the first stands for all. */
static bool examine_matches(struct findings *findings, const struct selection *targets,
                            struct error *error)
{
    AUTO(array) pid_list found = {0};
    AUTO(intern) struct intern programs = {0};

    selection_find(targets, &found);
    if (!found.count)
        return selection_explain_no_match(targets, error);

    struct selection unmatched = selection_unmatched(targets, &found);
    AUTO_FREE char *complaint = selection_describe_unmatched(&unmatched);

    selection_release_unmatched(&unmatched);
    if (complaint)
        log_warning("%s", complaint);
    ARRAY_EACH (pid, &found) {
        struct target_credentials subject;
        bool is_new = false;

        target_credentials_gather(*pid, &subject);

        AUTO_FREE char *program = task_read_executable(*pid);
        AUTO_FREE char *key = text_format("%u %s", subject.owner.uid, program ?: subject.name);

        if (subject.exists && !subject.is_kernel_thread && *pid != getpid())
            intern_add(&programs, key, strlen(key), &is_new);
        if (is_new)
            examine_process(findings, *pid);
    }
    return true;
}

static bool examine_machine(const struct probe_settings *settings, struct findings *findings,
                            struct error *error)
{
    probe_this_machine(&findings->result, true);
    findings->why_no_capture = NO_CAPTURE_WITHOUT_BPF;
    /* Only the real one shows whether this kernel's verifier takes it. */
    findings->result.trials.bpf = findings->result.access.bpf_seccomp == SECCOMP_ALLOWS &&
                                  filter_loads(&findings->why_no_capture);
    if (settings->capture) {
        if (!facts_save(&findings->result.facts, settings->capture, error))
            return false;
        log_note("saved the evidence; 'probe --from DIR' judges it on any machine");
    }
    ARRAY_EACH (pid, &settings->targets.pids)
        examine_process(findings, *pid);
    ARRAY_EACH (tid, &settings->targets.tids)
        examine_process(findings, *tid);
    if (selection_is_live(&settings->targets) &&
        !examine_matches(findings, &settings->targets, error))
        return false;
    findings->has_events = settings->events;
    if (settings->events && findings->result.access.perf_seccomp != SECCOMP_KILLS)
        event_list_working(&findings->events);
    return true;
}

const struct error *findings_blocker(const struct findings *findings,
                                     const struct attach_check *check)
{
    const struct assessment *machine = &findings->result.assessment;
    enum sampler_kind first = machine->sampler;

    /* Where only ptrace works, what keeps it from this process is what matters. */
    if (first == SAMPLER_NONE)
        first = machine->samplers[SAMPLER_PTRACE].works ? SAMPLER_PTRACE : SAMPLER_TIMER;
    return &check->samplers[first].blocker;
}

/* Of SAMPLER_NONE: any sampler that auto takes. */
static const struct error *blocker_of(const struct findings *findings, enum sampler_kind kind)
{
    const struct assessment *machine = &findings->result.assessment;

    if (kind == SAMPLER_NONE && machine->sampler == SAMPLER_NONE)
        kind = SAMPLER_TIMER;
    if (kind != SAMPLER_NONE && !machine->samplers[kind].works)
        return &machine->samplers[kind].blocker;
    ARRAY_EACH (process, &findings->processes) {
        const struct attach_check *check = &process->check;

        if (kind == SAMPLER_NONE && check->sampler == SAMPLER_NONE)
            return findings_blocker(findings, check);
        if (kind != SAMPLER_NONE && !check->samplers[kind].works)
            return &check->samplers[kind].blocker;
    }
    return NULL;
}

static int check_requirement(const struct findings *findings, const char *required)
{
    const struct error *blocker = blocker_of(findings, sampler_named(required));
    struct error error;

    if (!blocker)
        return EXIT_DONE;
    error_set(&error, "--require %s is not met: %s", required, blocker->message);
    fflush(stdout);
    log_error(&error);
    return EXIT_NOT_MET;
}

static int run_probe(void *context, UNUSED const struct arguments *arguments)
{
    const struct probe_settings *settings = context;
    AUTO(findings) struct findings findings = {0};
    struct error error;

    if (!check_settings(settings, &error) ||
        !(settings->from ? probe_capture(&findings.result, settings->from, &error)
                         : examine_machine(settings, &findings, &error)))
        return command_fail(&error);
    advise(&findings.result, &findings.remedies);
    if (settings->json)
        findings_print_json(&findings, stdout);
    else
        findings_print_text(&findings, terminal_width(STDOUT_FILENO), stdout);
    return settings->required ? check_requirement(&findings, settings->required) : EXIT_DONE;
}

const struct command probe_command = {
    .name = "probe",
    .summary = "find out what this machine can measure, and how to get more",
    .usage = "[--json] [--require SAMPLER] [TARGETS] [--events] [--capture DIR | --from DIR]",
    .description = "Names the platform, tries its PMU on a known workload, and says which sampler\n"
                   "'record' will take, why, and what would allow a better one. It changes\n"
                   "nothing, and uses no network.",
    .examples = "$ probe\n"
                "$ probe -p $(pidof postgres)\n"
                "$ probe --container web\n"
                "$ probe --require hardware >/dev/null && ./benchmark.sh\n"
                "$ probe --json | jq -r .vpmu\n"
                "$ probe --capture evidence\n"
                "$ probe --from evidence",
    .groups =
        (const struct option_group[]){
            {"Options", probe_options, 0},
            {"Targets, to check their access and names", target_options,
             offsetof(struct probe_settings, targets)},
            {0},
        },
    .settings_size = sizeof(struct probe_settings),
    .run = run_probe,
};
