#include "host/guests/config_check.h"

#include "common/buffer.h"
#include "common/text.h"

#include <string.h>

#define ASK_FOR_PMU                                                                   \
    "put this in <features>; for events of the host's own model, it also needs <cpu " \
    "mode='host-passthrough'/>, which limits migration"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static bool has_no_channel(const struct domain_hardware *hardware)
{
    return hardware->channel == CHANNEL_ABSENT;
}

static bool has_foreign_channel(const struct domain_hardware *hardware)
{
    return hardware->channel == CHANNEL_FOREIGN;
}

static bool is_emulated_x86(const struct domain_hardware *hardware)
{
    return hardware->is_x86 && hardware->is_emulated;
}

static bool has_pmu_off(const struct domain_hardware *hardware)
{
    return hardware->pmu == PMU_OFF;
}

/* libvirt calls the PMU "on by default", but QEMU's x86 models have none unless it is asked for. */
static bool has_model_without_pmu(const struct domain_hardware *hardware)
{
    return hardware->is_x86 && hardware->cpu_mode != CPU_PASSTHROUGH && hardware->pmu != PMU_ON;
}

static const struct {
    bool (*applies)(const struct domain_hardware *hardware);
    struct config_problem problem;
} hardware_rules[] = {
    {has_no_channel,
     {"channel", "no channel for the agent",
      "run 'virtprof guests --prepare %s', or add this to <devices>", CHANNEL_XML, false}},
    {has_foreign_channel,
     {"channel-type", "the channel is of a type that libvirt cannot open", "replace it with this",
      CHANNEL_XML, false}},
    {is_emulated_x86,
     {"emulated", "no vPMU, as QEMU emulates none for x86", "run it under KVM",
      "<domain type='kvm'>", true}},
    {has_pmu_off,
     {"pmu-off", "no vPMU, as it is switched off", "put this in <features>", "<pmu state='on'/>",
      true}},
    {has_model_without_pmu,
     {"cpu-mode", "no vPMU, as its CPU model has none unless it is asked for", ASK_FOR_PMU,
      "<pmu state='on'/>", true}},
};

/* There KVM gives a guest four counters whatever its CPUID says, unless QEMU is very new. */
static const struct config_problem on_amd[] = {
    {"pmu-off", "it may have no vPMU, as that is switched off; an AMD host often gives one anyway",
     "if 'virtprof probe' in it finds none, put this in <features>", "<pmu state='on'/>", true},
    {"cpu-mode", "it may have no vPMU, as none is asked for; an AMD host often gives one anyway",
     "if 'virtprof probe' in it finds none, put this in <features>", "<pmu state='on'/>", true},
};

static const struct config_problem *worded_for(const struct config_problem *problem,
                                               const struct domain_facts *domain)
{
    TABLE_EACH (other, on_amd)
        if (domain->is_on_amd && domain->next.is_x86 && text_equal(other->key, problem->key))
            return other;
    return problem;
}

static bool is_of_channel(const struct config_problem *problem)
{
    return text_starts_with(problem->key, "channel");
}

static const struct config_problem restart = {
    "restart", "its definition has changes that it does not run with yet",
    "shut it down and start it again; a reboot from inside is not enough", NULL, false};
static const struct config_problem passing_channel = {
    "channel-not-kept", "the channel will be gone after its next shutdown",
    "run 'virtprof guests --prepare %s', or add this to <devices>", CHANNEL_XML, false};
static const struct config_problem agent = {
    "agent", "no agent is running", "in the guest, run 'virtprof-agent stream --all --to serial'",
    NULL, false};
static const struct config_problem listener = {
    "unheard", "its port is open, but the collector hears no agent",
    "run the collector with --libvirt, and let no other program hold the port's socket", NULL,
    false};

/* libvirt knows nothing of a port that was plugged in, until it is first opened. */
static const struct config_problem *const silences[AGENT_STATUS_ELSEWHERE + 1][PORT_OPEN + 1] = {
    [AGENT_STATUS_NO_COLLECTOR] = {[PORT_CLOSED] = &agent},
    [AGENT_STATUS_ABSENT] =
        {[PORT_UNKNOWN] = &agent, [PORT_CLOSED] = &agent, [PORT_OPEN] = &listener},
};

static const struct config_problem no_pmu = {"host-pmu", "the host has no PMU to give",
                                             "look for a firmware setting that hides the counters",
                                             NULL, false};
static const struct config_problem no_nested_pmu = {
    "host-pmu", "the host has no PMU to give, being itself a guest without one",
    "'virtprof probe' on the host says how to get one", NULL, false};
static const struct config_problem hybrid = {
    "host-hybrid", "KVM gives no vPMU on a host with two kinds of core",
    "switch off the efficiency cores in the firmware", NULL, false};
static const struct config_problem kvm_pmu_off = {
    "host-kvm", "KVM on the host has vPMUs switched off",
    "put 'options kvm enable_pmu=1' in /etc/modprobe.d/kvm.conf, and load the module again", NULL,
    false};

static const struct config_problem cut_short = {
    "cut-short", "its last run was cut short, so samples are missing",
    "start the agent again, which delivers the backlog that is left on disk", NULL, false};
static const struct config_problem backlog_disk = {
    "backlog-disk", "its agent keeps the backlog in memory only, and would lose it if killed",
    "see the agent's log for the cause, such as a full or read-only disk", NULL, false};
static const struct config_problem backlog_size = {
    "backlog-size", "its agent has dropped samples from a full backlog",
    "to outlast a longer break, give the agent a larger --backlog", NULL, false};

void config_check_delivery(const Virtprof__Peer *peer, bool is_cut_short,
                           config_problem_list *problems)
{
    if (!peer && is_cut_short)
        ARRAY_PUSH(problems, &cut_short);
    if (peer && peer->backlog && *peer->backlog->disk_trouble)
        ARRAY_PUSH(problems, &backlog_disk);
    if (peer && peer->backlog && peer->backlog->dropped_samples)
        ARRAY_PUSH(problems, &backlog_size);
}

void config_check_host(const struct host_facts *host, config_problem_list *problems)
{
    if (host->has_no_pmu)
        ARRAY_PUSH(problems, host->is_guest ? &no_nested_pmu : &no_pmu);
    /* KVM clears the setting by itself in the other two cases, and setting it would not help. */
    else if (host->has_kvm_pmu_off)
        ARRAY_PUSH(problems, host->is_hybrid ? &hybrid : &kvm_pmu_off);
}

void config_check_domain(const struct domain_facts *domain, enum agent_status agent_status,
                         config_problem_list *problems)
{
    bool needs_restart = false;

    TABLE_EACH (rule, hardware_rules) {
        bool is_kept = rule->applies(&domain->next);

        if (agent_status == AGENT_STATUS_ELSEWHERE && is_of_channel(&rule->problem))
            continue;
        if (rule->applies == has_no_channel && is_kept && !has_no_channel(&domain->now))
            ARRAY_PUSH(problems, &passing_channel);
        else if (is_kept)
            ARRAY_PUSH(problems, worded_for(&rule->problem, domain));
        else if (rule->applies(&domain->now))
            needs_restart = true;
    }
    if (needs_restart)
        ARRAY_PUSH(problems, &restart);
    if (domain->is_active && domain->now.channel == CHANNEL_USABLE &&
        silences[agent_status][domain->now.port])
        ARRAY_PUSH(problems, silences[agent_status][domain->now.port]);
}

char *config_problem_remedy(const struct config_problem *problem, const char *const *names,
                            size_t count)
{
    const char *gap = strstr(problem->remedy, " %s");
    struct buffer text = {0};

    if (!gap)
        return text_copy(problem->remedy);
    buffer_append(&text, problem->remedy, gap - problem->remedy);
    for (size_t i = 0; i < count; i++) {
        bool is_word = names[i][0] != '-' && !names[i][strspn(names[i], WORD_CHARACTERS)];

        buffer_printf(&text, " %s", is_word ? names[i] : "NAME");
    }
    buffer_printf(&text, "%s%s", count ? "" : " NAME...", gap + strlen(" %s"));
    return buffer_text(&text);
}
