#include "common/signals.h"
#include "host/commands/commands.h"
#include "host/state/state_dir.h"
#include "host/store/store.h"
#include "host/web/web.h"
#include "proto/recording.h"
#include "report/import/convert.h"
#include "report/profile/recording_loader.h"
#include "report/symbolize/debug_search.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

struct serve_settings {
    const char *store, *state, *libvirt;
    string_list debug_folders, source_folders;
    struct web_options web;
};

#define FIELD(name) offsetof(struct serve_settings, name)

static const struct option_spec source_options[] = {
    {"store", 0, "STORE", option_text, FIELD(store),
     "show a store: a folder, or a clickhouse:// address", NULL},
    {"state", 0, "DIR", option_text, FIELD(state),
     "its collector's state, if that is not in the store's folder", NULL},
    {"libvirt", 0, "URI", option_text, FIELD(libvirt), "list that host's domains too", NULL},
    {"debug-dir", 0, "DIR", option_texts, FIELD(debug_folders),
     "also look there for debug files, which name stripped functions", NULL},
    {"source-dir", 0, "DIR", option_texts, FIELD(source_folders),
     "show functions' source from this folder", NULL},
    {0},
};

/* A mistake shows now, and not first in the browser. */
static bool check_subject(const struct web_subject *subject, struct error *error)
{
    /* It wants no sample, so reading costs little. */
    AUTO(profile)
    struct profile *nothing = profile_new(&(struct profile_filter){.until = 1}, TIME_STEP_NONE);
    AUTO(store)
    struct store *store = subject->store ? store_open(subject->store, STORE_READ, error) : NULL;

    if (subject->store && !store)
        return false;

    AUTO(debug_search)
    struct debug_search *search = debug_search_new(&subject->debug_folders, NULL, error);

    return search && (!subject->file_count ||
                      profile_read_recordings(nothing, subject->files, subject->file_count, error));
}

/* Each request reads its source anew, so what is not a recording in a file is kept in memory. */
static bool choose_subject(const struct serve_settings *settings, const struct arguments *arguments,
                           recording_source_list *files, struct web_subject *subject,
                           struct error *error)
{
    const char *store = settings->store ?: (arguments->operand_count ? NULL : implied_store());

    if (!store && !arguments->operand_count)
        ARRAY_PUSH(files, (struct recording_source){.path = RECORDING_DEFAULT_PATH});
    if (!convert_sources((const char *const *)arguments->operands, arguments->operand_count,
                         (struct conversion){.is_read_again = true}, files, error))
        return false;
    *subject = (struct web_subject){
        .store = store,
        .files = files->items,
        .file_count = files->count,
        .state = store ? state_location(settings->state, store) : NULL,
        .libvirt = settings->libvirt,
        .debug_folders = settings->debug_folders,
        .source_folders = settings->source_folders,
    };
    return true;
}

static int run(void *context, const struct arguments *arguments)
{
    struct serve_settings *settings = context;
    AUTO(sources) recording_source_list files = {0};
    struct web_subject subject;
    struct error error = {0};

    if (!choose_subject(settings, arguments, &files, &subject, &error))
        return command_fail(&error);

    AUTO(web) struct web *web = web_new(&subject, &error);

    if (!web || !check_subject(&subject, &error))
        return command_fail(&error);

    AUTO_CLOSE int stop = signals_catch();

    if (!web_start(web, &settings->web, &error))
        return command_fail(&error);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){stop, POLLIN, 0}, 1, -1));
    return EXIT_DONE;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "show recordings or a store in a browser",
    .usage = "[FILE...] [--store STORE] [OPTIONS]",
    .description =
        "Serves a page with flame graphs, a timeline and comparisons, until interrupted.\n"
        "It prints a link that logs one browser in. Without --web it listens on\n"
        "loopback. The source is chosen as for 'report', so a FILE may also be pprof,\n"
        "folded stacks, perf script's text or perf.data.",
    .examples = "$ serve\n"
                "$ serve before.vprof after.vprof\n"
                "$ serve --store ./store --web 0.0.0.0:8443 --web-name prof.example.com",
    .groups =
        (const struct option_group[]){
            {"Source", source_options, 0},
            {"Server", web_option_specs, FIELD(web)},
            {0},
        },
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct serve_settings),
    .run = run,
};
