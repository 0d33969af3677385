#include "agent/commands/shared_options.h"
#include "common/cli/size.h"
#include "common/clock.h"
#include "host/collector/collector.h"
#include "host/commands/commands.h"
#include "host/state/state_dir.h"
#include "host/virt/connection.h"
#include "host/virt/virt_service.h"
#include "host/web/web.h"

#include <sys/utsname.h>

/* Less is a slip of the unit, such as 3m for three months, and would empty a store. */
#define LEAST_AGE HOUR
#define LEAST_SIZE_CAP MIB
#define PROFILING_FREQUENCY 99

struct collect_settings {
    struct collector_options collector;
    const char *libvirt;
    struct domain_profiling profiling;
    struct web_options web;
};

static bool option_listen(void *field, const char *text, struct error *error)
{
    struct address address;

    return address_parse(text, &address, error) && option_texts(field, text, error);
}

static bool parse_age(void *field, const char *text, const char *verb, struct error *error)
{
    if (!option_duration_with_unit(field, text, error))
        return false;
    if (*(int64_t *)field >= LEAST_AGE)
        return true;
    error_usage(error, "'%s' is under an hour, and would %s nearly all of the store", text, verb);
    return error_remedy(error, "write it like 12h, 14d or 3mo; m is for minutes");
}

static bool option_retain(void *field, const char *text, struct error *error)
{
    return parse_age(field, text, "delete", error);
}

static bool option_thin_after(void *field, const char *text, struct error *error)
{
    return parse_age(field, text, "thin", error);
}

static bool option_size_cap(void *field, const char *text, struct error *error)
{
    if (!option_size(field, text, error))
        return false;
    if (*(uint64_t *)field >= LEAST_SIZE_CAP)
        return true;
    error_usage(error, "'%s' is under 1M, and would delete nearly all of the store", text);
    return error_remedy(error, "write it like 500M or 20G");
}

static bool option_push(void *field, const char *text, struct error *error)
{
    return push_check_destination(text, error) && option_texts(field, text, error);
}

static bool option_outbox_size(void *field, const char *text, struct error *error)
{
    if (!option_size(field, text, error))
        return false;
    if (*(uint64_t *)field >= LEAST_SIZE_CAP)
        return true;
    error_usage(error, "'%s' is under 1M, which holds only a few batches", text);
    return error_remedy(error, "write it like 500M or 4G");
}

#define FIELD(name) offsetof(struct collect_settings, name)

static const struct option_spec source_options[] = {
    {"libvirt", 0, "URI", option_text, FIELD(libvirt),
     "attach to the channel of each domain there, and store the host's figures for all", NULL},
    {"listen", 0, "ADDRESS", option_listen, FIELD(collector.listen),
     "take agents at unix:PATH, vsock:PORT, tls:HOST:PORT or serial:DIR/GUEST.sock; can be "
     "repeated",
     option_repeats},
    {"certificate", 0, "FILE", option_text, FIELD(collector.certificate),
     "for agents at tls:, in PEM (default: one that the collector makes)", NULL},
    {"key", 0, "FILE", option_text, FIELD(collector.key),
     "that certificate's key, unless it is in the same file", NULL},
    {0},
};

static const struct option_spec profiling_options[] = {
    {"domain", 0, "PATTERN", option_texts, FIELD(profiling.domains),
     "also profile these domains from the host, which takes root; '*' for all", NULL},
    {"exits", 0, NULL, option_flag, FIELD(profiling.exits), "and count and time their VM exits",
     NULL},
    {"frequency", 'F', "HZ", option_frequency, FIELD(profiling.frequency),
     "of those samples (default: 99)", NULL},
    {0},
};

static const struct option_spec keeping_options[] = {
    {"store", 0, "STORE", option_text, FIELD(collector.store),
     "where samples go (default: $VIRTPROF_STORE, or " STORE_DEFAULT_LOCATION ")", NULL},
    {"retain", 0, "TIME", option_retain, FIELD(collector.retain),
     "delete samples once they are this old, such as 14d; at least 1h", NULL},
    {"thin-after", 0, "TIME", option_thin_after, FIELD(collector.thin_after),
     "merge samples into hours, without PIDs, threads or lines, once they are this old; at least "
     "1h",
     NULL},
    {"max-size", 0, "SIZE", option_size_cap, FIELD(collector.size_cap),
     "delete old samples to keep the store within this size, such as 20G; at least 1M", NULL},
    {"min-free", 0, "SIZE", option_size, FIELD(collector.min_free),
     "hold agents back to leave this much free on the store's disk (default: a tenth of it, up to "
     "2G)",
     NULL},
    {"state", 0, "DIR", option_text, FIELD(collector.state),
     "holds the keys and the control socket (default: the store's folder)", NULL},
    {"host", 0, "NAME", option_text, FIELD(collector.host),
     "what reports call this host (default: its hostname)", NULL},
    {0},
};

static const struct option_spec push_option_specs[] = {
    {"push", 0, "KIND:URL", option_push, FIELD(collector.push.destinations),
     "also send what is stored to pyroscope:URL or otlp:URL; can be repeated", option_repeats},
    {"outbox-size", 0, "SIZE", option_outbox_size, FIELD(collector.push.outbox_size),
     "keep this much on disk for a server that is away (default: 1G)", NULL},
    {0},
};

static bool listens_with_tls(const struct collector_options *options)
{
    struct address address;
    struct error error;

    ARRAY_EACH (text, &options->listen)
        if (address_parse(*text, &address, &error) && address.transport == TRANSPORT_TLS)
            return true;
    return false;
}

static bool finish_settings(struct collect_settings *settings, struct error *error)
{
    static struct utsname machine;
    struct collector_options *options = &settings->collector;
    struct domain_profiling *profiling = &settings->profiling;

    if (!options->listen.count && !settings->libvirt) {
        error_usage(error, "there is nothing to collect from");
        return error_remedy(error, "add --libvirt URI, or --listen with unix:PATH, vsock:PORT or "
                                   "tls:HOST:PORT");
    }
    if ((profiling->exits || profiling->frequency) && !profiling->domains.count)
        ARRAY_PUSH(&profiling->domains, "*");
    if (profiling->domains.count && !(settings->libvirt && virt_uri_is_local(settings->libvirt)))
        return error_usage(error,
                           "--domain and --exits need --libvirt, with a URI of this machine");
    if (options->key && !options->certificate)
        return error_usage(error, "--key needs --certificate");
    if (options->certificate && !listens_with_tls(options)) {
        error_usage(error, "--certificate needs --listen tls:HOST:PORT");
        return error_remedy(error, "the web page takes its own with --web-certificate");
    }
    if (options->retain && options->thin_after >= options->retain) {
        error_usage(error, "--retain would delete samples before --thin-after thins them");
        return error_remedy(error,
                            "make --retain the longer, as in --thin-after 14d --retain 12mo");
    }
    if (options->push.outbox_size && !options->push.destinations.count)
        return error_usage(error, "--outbox-size needs --push");
    if (!settings->web.address && web_has_options(&settings->web))
        return error_usage(error, "the options of the web page need --web HOST:PORT");
    uname(&machine);
    options->needs_cid_names = settings->libvirt;
    options->host = options->host ?: machine.nodename;
    options->state = state_location(options->state, options->store);
    profiling->state = options->state;
    profiling->frequency = profiling->frequency ?: PROFILING_FREQUENCY;
    options->store = store_location(options->store);
    return true;
}

static int run_collect(void *parsed, UNUSED const struct arguments *arguments)
{
    struct collect_settings *settings = parsed;
    struct error error;

    if (!finish_settings(settings, &error))
        return command_fail(&error);

    struct web_subject subject = {.store = settings->collector.store,
                                  .state = settings->collector.state,
                                  .libvirt = settings->libvirt,
                                  .is_collector = true};
    /* In this order, so that the collector is freed last. */
    AUTO(collector) struct collector *collector = NULL;
    AUTO(virt_service) struct virt_service *service = NULL;
    AUTO(web) struct web *web = NULL;

    if ((settings->web.address && !(web = web_new(&subject, &error))) ||
        !(collector = collector_new(&settings->collector, &error)) ||
        (settings->libvirt &&
         !(service = virt_service_new(settings->libvirt, settings->collector.host,
                                      &settings->profiling, collector, &error))) ||
        (web && !web_start(web, &settings->web, &error)) || !collector_run(collector, &error))
        return command_fail(&error);
    return EXIT_DONE;
}

const struct command collect_command = {
    .name = "collect",
    .summary = "take samples from agents into a store",
    .usage = "[--store STORE] [--libvirt URI] [--listen ADDRESS]... [OPTIONS]",
    .description =
        "Takes the streams of any number of agents into a store, until Ctrl-C or SIGTERM.\n"
        "A batch is acknowledged once it is on disk, so the collector can be stopped or\n"
        "killed at any time. It needs no root, except to profile domains.\n"
        "\n"
        "--push takes its secrets from VIRTPROF_PYROSCOPE_... or VIRTPROF_OTLP_...: TOKEN,\n"
        "or USER and PASSWORD; TOKEN_FILE, PASSWORD_FILE, TENANT and CA_FILE.",
    .examples = "$ collect --store ./store --listen unix:./in\n"
                "$ collect --libvirt qemu:///system --web 127.0.0.1:8377\n"
                "$ collect --libvirt qemu:///system --domain '*' --exits\n"
                "$ collect --libvirt qemu:///system --push pyroscope:http://localhost:4040\n"
                "$ collect --listen tls:0.0.0.0:7878 --retain 14d --max-size 20G",
    .groups =
        (const struct option_group[]){
            {"Agents", source_options, 0},
            {"Domains", profiling_options, 0},
            {"Store", keeping_options, 0},
            {"Pushing", push_option_specs, 0},
            {"Web page", web_option_specs, FIELD(web)},
            {0},
        },
    .settings_size = sizeof(struct collect_settings),
    .run = run_collect,
};
