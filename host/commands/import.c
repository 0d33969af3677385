#include "host/store/import.h"
#include "common/cli/size.h"
#include "common/log.h"
#include "common/text.h"
#include "host/commands/commands.h"

#include <inttypes.h>

#define NAMES_SHOWN 8

static bool option_name(void *field, const char *text, struct error *error)
{
    return *text ? option_text(field, text, error) : error_usage(error, "the name is empty");
}

static const struct option_spec import_options[] = {
    {"store", 0, "STORE", option_text, offsetof(struct import_target, location),
     "default: $VIRTPROF_STORE, or " STORE_DEFAULT_LOCATION, NULL},
    {"guest", 0, "NAME", option_name, offsetof(struct import_target, guest),
     "the guest to store them under", NULL},
    {"host", 0, "NAME", option_name, offsetof(struct import_target, host),
     "the host that the guest ran on", NULL},
    {"min-free", 0, "SIZE", option_size, offsetof(struct import_target, min_free),
     "leave this much free on the store's disk (default: a tenth of it, up to 2G)", NULL},
    {0},
};

static const char *batches(uint64_t count)
{
    return count == 1 ? "batch" : "batches";
}

static const char *list_names(const struct intern *names, struct buffer *out)
{
    for (uint32_t i = 0; i < MIN(names->count, NAMES_SHOWN); i++)
        buffer_printf(out, "%s%s", i ? ", " : "", (const char *)intern_key(names, i));
    if (names->count > NAMES_SHOWN)
        buffer_printf(out, " and %" PRIu32 " more", names->count - NAMES_SHOWN);
    return buffer_text(out);
}

static void print_outcome(const char *path, const struct import_result *result)
{
    AUTO(buffer) struct buffer line = {0}, names = {0};
    const uint64_t *count = result->batches;

    if (count[ROW_STORED])
        buffer_printf(&line, "%s: stored %" PRIu64 " samples in %" PRIu64 " %s", path,
                      result->samples_stored, count[ROW_STORED], batches(count[ROW_STORED]));
    else
        buffer_printf(&line, "%s: nothing new", path);
    if (result->guests.count)
        buffer_printf(&line, " for %s", list_names(&result->guests, &names));
    if (count[ROW_REPEATED])
        buffer_printf(&line, "; the store already had %" PRIu64 " %s", count[ROW_REPEATED],
                      batches(count[ROW_REPEATED]));

    AUTO_FREE char *printable = text_printable(buffer_text(&line));

    puts(printable);
    fflush(stdout); /* ahead of the warnings */
}

static void print_warnings(const char *path, const struct import_result *result)
{
    AUTO(buffer) struct buffer names = {0};
    uint64_t pruned = result->batches[ROW_PRUNED], unreadable = result->batches_unreadable;

    if (pruned)
        log_warning("%s: left out %" PRIu64 " %s that the store has pruned; 'virtprof report' "
                    "reads the file itself",
                    path, pruned, batches(pruned));
    if (result->other_guests.count && result->batches[ROW_STORED])
        log_warning("%s: the store also has this run under %s, so a report on all guests may count "
                    "it twice",
                    path, list_names(&result->other_guests, &names));
    if (result->damage.is_truncated)
        log_warning("%s is cut short; its whole batches were read", path);
    if (result->damage.noise_bytes)
        log_warning("%s is damaged: skipped %" PRIu64 " bytes", path, result->damage.noise_bytes);
    if (unreadable)
        log_warning("%s: left out %" PRIu64 " %s that cannot be read", path, unreadable,
                    batches(unreadable));
}

static bool import_file(struct import_target *target, const char *path, struct error *error)
{
    AUTO(import_result) struct import_result result = {0};
    bool done = import_path(target, path, &result, error);

    if (done || result.batches[ROW_STORED])
        print_outcome(path, &result);
    print_warnings(path, &result);
    return done;
}

static int run_import(void *settings, const struct arguments *arguments)
{
    struct import_target *target = settings;
    struct error error = {0};
    int status = EXIT_DONE;

    if (!arguments->operand_count) {
        error_usage(&error, "no recording to import");
        error_remedy(&error, "name one or more: virtprof import FILE... --store STORE");
        return command_fail(&error);
    }
    target->location = store_location(target->location);
    for (char **path = arguments->operands; *path; path++) {
        if (import_file(target, *path, &error))
            continue;
        status = command_fail(&error);
        /* One bad file does not hold up the rest, but a bad store would fail them all. */
        if (target->is_unusable)
            break;
    }
    if (target->store && !target->is_unusable && !store_settle(target->store, &error))
        log_retry(&error);
    store_free(target->store);
    return status;
}

const struct command import_command = {
    .name = "import",
    .summary = "load recordings and other profiles into a store",
    .usage = "FILE... [--store STORE] [--guest NAME] [--host NAME]",
    .description =
        "Loads recordings into a store, also while a collector is writing to it. Batches\n"
        "that the store has, or has pruned, are left out, so importing again is harmless.\n"
        "\n"
        "Without --guest, a run goes under the name that the store already knows it by,\n"
        "or else under the hostname in the recording.\n"
        "\n"
        "A FILE may also be pprof, folded stacks, perf script's text or perf.data; '-' for\n"
        "standard input; or another store's folder, whose batches are all copied.",
    .examples = "$ import virtprof.vprof --store ./store\n"
                "$ import monday.vprof tuesday.vprof --guest web-1\n"
                "$ import cpu.pprof perf.data --guest web-1\n"
                "$ import /var/lib/virtprof --store clickhouse://db.example:8123/virtprof",
    .groups = (const struct option_group[]){{"Options", import_options, 0}, {0}},
    .operands = OPERANDS_ANYWHERE,
    .settings_size = sizeof(struct import_target),
    .run = run_import,
};
