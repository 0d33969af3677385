/* The agent's `report`, which can also read a store. */
#include "agent/commands/report.h"
#include "agent/commands/commands.h"
#include "common/log.h"
#include "common/text.h"
#include "host/commands/commands.h"
#include "host/commands/debuginfod.h"
#include "host/store/store.h"
#include "proto/recording.h"
#include "report/export/output.h"

#include <unistd.h>

static const struct option_spec source_options[] = {
    {"store", 0, "STORE", option_text, 0, "read a store: a folder, or a clickhouse:// address",
     NULL},
    {0},
};

const char *implied_store(void)
{
    const char *preset = getenv("VIRTPROF_STORE");

    if (access(RECORDING_DEFAULT_PATH, F_OK) != 0)
        return store_at_hand();
    if (!preset || !*preset)
        return NULL;
    log_note("reading $VIRTPROF_STORE; to read " RECORDING_DEFAULT_PATH " instead, name it");
    return preset;
}

static bool load_store(const char *location, struct profile *profile, const char *output,
                       struct error *error)
{
    AUTO_FREE char *file = text_format("%s/" STORE_FILE_NAME, location);

    if (!output_check_apart(output, file, error))
        return false;

    AUTO(store) struct store *store = store_open(location, STORE_READ, error);

    profile->shows_progress = true;
    return store && store_query(store, profile, error);
}

static int run_report(void *settings, const struct arguments *arguments)
{
    static const struct report_hooks hooks = {load_store, implied_store, fetch_debug_file,
                                              fetch_source_file};

    return report_run(arguments->base_settings, arguments, *(const char **)settings, &hooks);
}

const struct command host_report_command = {
    .base = &report_command,
    .name = "report",
    .usage = "[--store STORE]",
    .description =
        "With --store, it reads all that a store has, unless filters ask for less. With\n"
        "no source, it reads $VIRTPROF_STORE if that is set, else the recording at hand,\n"
        "else the packaged collector's store.",
    .examples = "$ report --store ./store --guest web-1 --since 10m\n"
                "$ report --store ./store --label role=db --since 14:00 --until 14:30 --by guest",
    .groups = (const struct option_group[]){{"Source", source_options, 0}, {0}},
    .settings_size = sizeof(const char *),
    .run = run_report,
};
