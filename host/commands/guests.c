#include "common/log.h"
#include "common/text.h"
#include "host/commands/commands.h"
#include "host/guests/add_channel.h"
#include "host/guests/inventory.h"

#include <strings.h>
#include <unistd.h>

struct guests_settings {
    struct inventory_sources sources;
    bool json, prepare, yes;
};

#define SETTING(field) offsetof(struct guests_settings, field)

static const struct option_spec guests_options[] = {
    {"connect", 'c', "URI", option_text, SETTING(sources.uri),
     "this libvirt; by default $LIBVIRT_DEFAULT_URI, or else qemu:///system", NULL},
    {"store", 0, "STORE", option_text, SETTING(sources.store),
     "the collector's store; by default $VIRTPROF_STORE, or else the packaged collector's", NULL},
    {"state", 0, "DIR", option_text, SETTING(sources.state),
     "the collector's state folder, if that is not its store", NULL},
    {"json", 0, NULL, option_flag, SETTING(json), "print a list of objects", NULL},
    {"prepare", 0, NULL, option_flag, SETTING(prepare),
     "add the agent's channel to the named domains, after showing the change", NULL},
    {"yes", 'y', NULL, option_flag, SETTING(yes), "with --prepare: do not ask", NULL},
    {0},
};

struct change {
    virDomainPtr domain;
    struct domain_facts facts;
    struct channel_change plan;
};

typedef ARRAY(struct change) change_list;

static virDomainPtr find_domain(const struct domain_list *domains, const char *name,
                                struct error *error)
{
    error_set(error, "there is no domain named %s; nothing was changed", name);
    error_remedy(error, "'virtprof guests' lists them");
    ARRAY_EACH (domain, domains) {
        if (text_equal(virDomainGetName(*domain), name))
            return *domain;
        if (text_distance(virDomainGetName(*domain), name) <= 2)
            error_remedy(error, "did you mean %s?", virDomainGetName(*domain));
    }
    return NULL;
}

static bool plan_change(virDomainPtr domain, change_list *changes, struct error *error)
{
    struct change change = {.domain = domain};

    ARRAY_EACH (earlier, changes)
        if (earlier->domain == domain)
            return true;
    if (!domain_facts_gather(domain, &change.facts, error) ||
        !channel_change_plan(&change.facts, &change.plan, error))
        return false;

    AUTO_FREE char *name = text_printable(change.facts.name);

    if (!change.plan.adds_to_definition && !change.plan.plugs_in) {
        printf("%s has the channel already.\n", name);
        return true;
    }
    printf("%s, %s:\n  + %s\n", name,
           !change.plan.plugs_in            ? "in its definition"
           : change.plan.adds_to_definition ? "in its definition and while it runs"
                                            : "while it runs",
           CHANNEL_XML);
    ARRAY_PUSH(changes, change);
    return true;
}

static bool confirm(struct error *error)
{
    char answer[16] = "";

    fflush(stdout);
    fputs("Go ahead? [y/N] ", stderr);

    bool is_answered = fgets(answer, sizeof(answer), stdin);
    const char *word = text_trim(answer);

    if (!is_answered || !isatty(STDIN_FILENO))
        putc('\n', stderr);
    if (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0)
        return true;
    error_set(error, "nothing was changed");
    return is_answered ? false : error_remedy(error, "in a script, add --yes");
}

static bool apply_change(const struct change *change)
{
    AUTO_FREE char *name = text_printable(change->facts.name);
    struct error error;
    enum channel_change_outcome outcome =
        channel_change_apply(change->domain, &change->facts, &change->plan, &error);

    fflush(stdout);
    if (outcome == CHANNEL_CHANGE_FAILED) {
        log_error(&error);
    } else if (outcome == CHANNEL_CHANGE_NEEDS_RESTART) {
        log_note("%s", error.message);
        printf("%s needs a restart to get the channel: shut it down and start it again.\n", name);
    } else if (change->facts.is_active) {
        printf("%s has the channel now; no restart is needed.\n", name);
    } else {
        printf("%s will have the channel when it starts.\n", name);
    }
    return outcome != CHANNEL_CHANGE_FAILED;
}

/* A CPU that is tied to this host can break migration, so that change is left to the operator. */
static void print_cpu_advice(const struct change *change)
{
    AUTO_FREE char *name = text_printable(change->facts.name);
    AUTO(array) config_problem_list problems = {0};

    config_check_domain(&change->facts, AGENT_STATUS_NO_COLLECTOR, &problems);
    ARRAY_EACH (problem, &problems)
        if ((*problem)->is_of_cpu)
            printf("Not changed: %s has %s\n  %s:\n    %s\n", name, (*problem)->problem,
                   (*problem)->remedy, (*problem)->xml);
}

struct preparation {
    const char *uri;
    char **names;
    virConnectPtr connection;
    struct domain_list domains;
    change_list changes;
    size_t applied;
    bool has_failed;
    struct error error;
};

static bool plan_changes(struct preparation *work)
{
    struct error *error = &work->error;

    work->connection = virt_connect(work->uri, VIRT_WRITE, error);
    if (!work->connection || !domain_list_read(work->connection, 0, &work->domains, error))
        return false;
    for (char **name = work->names; *name; name++)
        if (!find_domain(&work->domains, *name, error))
            return false;
    for (char **name = work->names; *name; name++)
        if (!plan_change(find_domain(&work->domains, *name, error), &work->changes, error))
            return false;
    return true;
}

static void run_planning(void *work)
{
    ((struct preparation *)work)->has_failed = !plan_changes(work);
}

static void apply_next(void *context)
{
    struct preparation *work = context;

    work->has_failed |= !apply_change(&work->changes.items[work->applied++]);
}

static bool take_step(void (*step)(void *work), struct preparation *work, struct error *error)
{
    AUTO(background_call) struct background_call *call = background_call_start(step, NULL, work);
    struct wait wait = virt_wait_begin(work->uri);

    return background_call_await(call, &wait) || virt_wait_fail(&wait, error);
}

static int prepare(const struct guests_settings *settings, char **names)
{
    static struct preparation work; /* a step that is left behind goes on using it */
    struct error error;

    work = (struct preparation){.uri = virt_uri(settings->sources.uri), .names = names};
    if (!take_step(run_planning, &work, &error))
        return command_fail(&error);
    if (work.has_failed)
        return command_fail(&work.error);
    if (work.changes.count && !settings->yes && !confirm(&error))
        return command_fail(&error);
    while (work.applied < work.changes.count)
        if (!take_step(apply_next, &work, &error))
            return command_fail(&error);
    ARRAY_EACH (change, &work.changes)
        print_cpu_advice(change);
    return work.has_failed ? EXIT_FAILED : EXIT_DONE;
}

static bool check_settings(const struct guests_settings *settings,
                           const struct arguments *arguments, struct error *error)
{
    if (settings->prepare && !arguments->operand_count)
        return error_usage(error, "--prepare needs the name of a domain");
    if (settings->prepare && settings->json)
        return error_usage(error, "--prepare has no JSON form");
    if (!settings->prepare && (arguments->operand_count || settings->yes))
        return error_usage(error, "%s is of use only with --prepare",
                           settings->yes ? "--yes" : "a name");
    return true;
}

static int run_guests(void *context, const struct arguments *arguments)
{
    const struct guests_settings *settings = context;
    AUTO(inventory) struct inventory inventory = {0};
    struct error error;

    if (!check_settings(settings, arguments, &error))
        return command_fail(&error);
    if (settings->prepare)
        return prepare(settings, arguments->operands);
    if (!inventory_gather(&inventory, &settings->sources, &error))
        return command_fail(&error);
    (settings->json ? inventory_print_json : inventory_print_text)(&inventory, stdout);
    return EXIT_DONE;
}

const struct command guests_command = {
    .name = "guests",
    .summary = "list domains and connected agents, and what each lacks",
    .usage = "[-c URI] [--store STORE] [--json] [--prepare NAME... [--yes]]",
    .description = "Lists libvirt's domains and the agents that a collector hears. For each thing\n"
                   "that keeps a domain from streaming or from having a vPMU, it gives the remedy\n"
                   "and its XML. --prepare adds the channel; changes to the CPU are only printed,\n"
                   "because they can break migration.",
    .examples = "$ guests\n"
                "$ guests -c qemu:///session --store ./store\n"
                "$ guests --prepare web-1 web-2\n"
                "$ guests --json | jq -r '.[] | select(.agent == null) | .name'",
    .groups = (const struct option_group[]){{"Options", guests_options, 0}, {0}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct guests_settings),
    .run = run_guests,
};
