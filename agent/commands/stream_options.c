#include "agent/commands/stream_options.h"

#include "agent/commands/ptrace_command.h"
#include "agent/commands/shared_options.h"
#include "common/cli/label_option.h"
#include "common/cli/size.h"
#include "common/clock.h"
#include "common/parse.h"
#include "common/text.h"
#include "common/text_file.h"
#include "proto/net/token.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_MAX_OVERHEAD 1
#define DEFAULT_FREQUENCY 99
#define DEFAULT_INTERVAL (10 * SECOND)
#define SHORTEST_INTERVAL (10 * MILLISECOND)
#define LONGEST_INTERVAL (10 * MINUTE)
#define DEFAULT_BACKLOG (64 * MIB)
#define OWN_LABEL_LIMIT 24 /* leaves room for a collector's */
#define LABEL_SIZE_LIMIT 128
#define TOKEN_VARIABLE "VIRTPROF_TOKEN"

static bool option_address(void *field, const char *text, struct error *error)
{
    struct address *address = field;

    return address_parse(text, address, error) &&
           (address->transport != TRANSPORT_TLS || address->port ||
            error_usage(error, "'%s' has port 0, where no collector can be", text));
}

static bool option_interval(void *field, const char *text, struct error *error)
{
    int64_t *interval = field;

    return parse_duration(text, interval, error) &&
           ((*interval >= SHORTEST_INTERVAL && *interval <= LONGEST_INTERVAL) ||
            error_usage(error, "'%s' is not between 10ms and 10m", text));
}

static bool option_percent(void *field, const char *text, struct error *error)
{
    return parse_percent(text, field, error);
}

#define FIELD(name) offsetof(struct stream_settings, name)

static const struct option_spec stream_options[] = {
    {"to", 0, "ADDRESS", option_address, FIELD(address),
     "the collector: serial[:NAME], vsock:[CID:]PORT, tls:HOST:PORT or unix:PATH", NULL},
    {"token-file", 0, "FILE", option_text, FIELD(token_path),
     "holds the token that TLS needs (default: the token in $" TOKEN_VARIABLE ")", NULL},
    {"duration", 'd', "TIME", option_duration, FIELD(agent.duration), "stop after this long", NULL},
    {"interval", 0, "TIME", option_interval, FIELD(agent.interval),
     "send a batch this often (default: 10s)", NULL},
    {"label", 0, "KEY=VALUE", option_labels, FIELD(agent.labels),
     "for reports to filter and group by; can be repeated", NULL},
    {"allow-control", 0, NULL, option_flag, FIELD(allows_control),
     "let the collector's host list processes and record them", NULL},
    {"max-overhead", 0, "PERCENT", option_percent, FIELD(agent.max_overhead),
     "of one CPU; past it, the rate is lowered (default: 1, unless -F or -c is given)", NULL},
    {"backlog", 0, "SIZE", option_size, FIELD(backlog_limit),
     "memory for samples that are not yet acknowledged (default: 64M)", NULL},
    {"save", 0, "DIR", option_text, FIELD(save_folder),
     "where to save those at the end (default: the current folder)", NULL},
    {0},
};

const struct option_group stream_groups[] = {
    {"Targets", target_options, FIELD(agent.targets)},
    {"Sampling", sampling_options, FIELD(agent.sampling)},
    {"Streaming", stream_options, 0},
    {0},
};

static bool check_labels(const string_list *labels, struct error *error)
{
    for (size_t i = 0; i < labels->count; i++) {
        const char *label = labels->items[i];
        int key_size = (int)strcspn(label, "=");

        if (!label[key_size])
            return error_usage(error, "'%s' is not of the form KEY=VALUE", label);
        if (strlen(label) > LABEL_SIZE_LIMIT || i == OWN_LABEL_LIMIT)
            return error_usage(error, "there can be %d labels, of up to %d bytes each",
                               OWN_LABEL_LIMIT, LABEL_SIZE_LIMIT);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strncmp(labels->items[earlier], label, key_size + 1) == 0)
                return error_usage(error, "'%.*s' already has a value", key_size, label);
    }
    return true;
}

bool stream_settings_finish(struct stream_settings *settings, const struct arguments *arguments,
                            struct error *error)
{
    struct agent_options *agent = &settings->agent;

    if (!*settings->address.text) {
        error_usage(error, "no collector was given");
        return error_remedy(error, "add --to serial, --to vsock:PORT, --to tls:HOST:PORT or "
                                   "--to unix:PATH");
    }
    if (!check_labels(&agent->labels, error))
        return error_prefix(error, "--label");
    if (!targets_check_operands(arguments, error))
        return false;
    if (!targets_finish(&agent->targets, arguments, !settings->allows_control, &agent->duration,
                        error)) {
        AUTO_FREE char *usual = text_copy(error->remedy);

        return error_remedy(error, "%s;\nor --allow-control, to wait until the host asks", usual);
    }
    if (settings->save_folder && access(settings->save_folder, W_OK | X_OK) != 0)
        return error_system(error, errno, "cannot save in %s", settings->save_folder);
    agent->interval = agent->interval ?: DEFAULT_INTERVAL;
    agent->default_frequency = DEFAULT_FREQUENCY;
    agent->is_continuous = true;
    agent->ptrace_command = ptrace_command("stream", arguments);
    if (!agent->max_overhead && !agent->sampling.frequency && !agent->sampling.period)
        agent->max_overhead = DEFAULT_MAX_OVERHEAD;
    settings->backlog_limit = settings->backlog_limit ?: DEFAULT_BACKLOG;
    return true;
}

static char *find_token(const char *path, struct error *error)
{
    const char *preset = getenv(TOKEN_VARIABLE);

    if (path)
        return text_file_read(path, 4 * KIB, error);
    if (preset && *preset)
        return text_file_decode("$" TOKEN_VARIABLE, preset, strlen(preset), error);
    error_usage(error, "TLS needs a token");
    error_remedy(error, "run 'virtprof token NAME' where the collector runs, and give the "
                        "result with --token-file or in $" TOKEN_VARIABLE);
    return NULL;
}

/* Mail programs and editors wrap a line as long as a token's. */
static char *without_spaces(const char *text)
{
    char *joined = allocate(strlen(text) + 1, 1);

    for (char *end = joined; *text; text++)
        if (!isspace((unsigned char)*text))
            *end++ = *text;
    return joined;
}

char *stream_read_token(const struct stream_settings *settings, struct error *error)
{
    bool is_needed = settings->address.transport == TRANSPORT_TLS;
    AUTO_FREE char *found = is_needed ? find_token(settings->token_path, error) : text_copy("");
    struct token token;

    if (!found)
        return NULL;
    unsetenv(TOKEN_VARIABLE); /* a profiled command has no use for it */

    AUTO_FREE char *text = without_spaces(text_unquote(found));

    if (!is_needed || token_parse(text, &token, error))
        return TAKE(text);
    error_prefix(error, "cannot use %s", settings->token_path ?: "$" TOKEN_VARIABLE);
    return NULL;
}
