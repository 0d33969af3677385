#include "host/collector/retention.h"

#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "host/collector/retention_clock.h"
#include "host/collector/thinner.h"
#include "report/profile/timestamp.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define CLOCK_NAME "clock" /* in the state folder */
/* Of one length, so that writing it again takes no room on a full disk. */
#define CLOCK_FORMAT "%20" PRId64 " %20" PRId64 " %20" PRId64 "\n"
#define CLOCK_SIZE_LIMIT 64
#define CLOCK_VALUE_LIMIT (INT64_MAX / 2)
#define SAVE_INTERVAL (10 * SECOND)
/* A store at its limits prunes all the time, so what follows a line is summed up in the next. */
#define LOG_INTERVAL MINUTE

/* What was pruned for one option, and is not yet logged. */
struct pruning_log {
    const char *option;
    struct pruned_batches batches;
    int64_t next_line;
};

struct retention {
    const struct collector_options *options;
    struct retention_clock clock;
    int64_t last_read, next_save; /* by CLOCK_BOOTTIME, which counts a suspend */
    bool is_clock_ahead;
    struct pruning_log for_age, for_size;
    char *kept_for;
    struct thinner *thinner; /* or NULL */
};

static bool load_clock(const char *state, struct retention_clock *clock)
{
    AUTO_FREE char *text = file_read_text(CLOCK_SIZE_LIMIT, "%s/" CLOCK_NAME, state);
    int64_t *fields[] = {&clock->time, &clock->doubted_for, &clock->least_lead};
    char *at = text;

    if (!text)
        return false;
    TABLE_EACH (field, fields) {
        **field = strtoll(at, &at, 10);
        if (**field < -CLOCK_VALUE_LIMIT || **field > CLOCK_VALUE_LIMIT)
            return false;
    }
    return clock->time > 0 && *at == '\n';
}

/* A failure leaves an earlier time, or none, and neither makes anything go sooner. */
static void save_clock(const char *state, const struct retention_clock *clock)
{
    AUTO_FREE char *path = text_format("%s/" CLOCK_NAME, state);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

    if (fd >= 0)
        dprintf(fd, CLOCK_FORMAT, clock->time, clock->doubted_for, clock->least_lead);
}

static int64_t last_change(const char *store)
{
    AUTO_FREE char *path = text_format("%s/" STORE_FILE_NAME, store);
    struct stat status;

    return stat(path, &status) == 0 ? status.st_mtime * SECOND : clock_wall();
}

struct retention *retention_new(const struct collector_options *options, struct error *error)
{
    AUTO(retention) struct retention *retention = NEW(struct retention);

    if (options->thin_after && !(retention->thinner = thinner_new(options, error)))
        return NULL;
    retention->options = options;
    retention->for_age.option = "--retain";
    retention->for_size.option = "--max-size";
    retention->last_read = clock_read(CLOCK_BOOTTIME);
    if (!load_clock(options->state, &retention->clock))
        retention->clock = (struct retention_clock){.time = last_change(options->store)};
    return TAKE(retention);
}

static int64_t read_clock(struct retention *retention)
{
    const struct collector_options *options = retention->options;
    int64_t uptime = clock_read(CLOCK_BOOTTIME), wall = clock_wall();
    int64_t age = options->retain ?: options->thin_after;
    int64_t now =
        retention_clock_advance(&retention->clock, uptime - retention->last_read, wall, age ?: DAY);
    bool is_ahead = now < wall && age;

    if (is_ahead && !retention->is_clock_ahead)
        log_warning("the clock has jumped ahead, or the collector was stopped, from %s to %s; "
                    "%s does not count that time, so samples stay longer",
                    timestamp_text(now).text, timestamp_text(wall).text,
                    options->retain ? "--retain" : "--thin-after");
    retention->is_clock_ahead = is_ahead;
    retention->last_read = uptime;
    return now;
}

static void write_line(struct pruning_log *log)
{
    if (!log->batches.count)
        return;
    log_note("pruned %" PRIu64 " %s for %s, the newest from %s", log->batches.count,
             log->batches.count == 1 ? "batch" : "batches", log->option,
             timestamp_text(log->batches.end).text);
    log->batches = (struct pruned_batches){0};
    log->next_line = clock_monotonic() + LOG_INTERVAL;
}

static void log_pruned(struct pruning_log *log, struct pruned_batches more)
{
    log->batches.count += more.count;
    log->batches.end = MAX(log->batches.end, more.end);
    if (clock_monotonic() >= log->next_line)
        write_line(log);
}

static void log_kept(struct retention *retention, const char *host)
{
    struct error error;

    if (text_equal(host, retention->kept_for ?: ""))
        return;
    free(retention->kept_for);
    retention->kept_for = text_copy(host);
    if (!*host)
        return;
    error_set(&error, "old days stay, since no collector of the host %s has let them go", host);
    error_remedy(&error,
                 "give its collector the same limits; if it is gone, run one for a moment with "
                 "those and --host %s",
                 host);
    log_retry(&error);
}

bool retention_prune(struct retention *retention, struct store *store,
                     struct store_pruning *pruning, struct error *error)
{
    const struct collector_options *options = retention->options;
    AUTO_FREE char *state = realpath(options->state, NULL);
    struct store_limits limits = {options->retain, options->size_cap, read_clock(retention),
                                  options->host, state ?: options->state};
    bool is_pruned = store_prune(store, &limits, pruning, error);

    log_pruned(&retention->for_age, pruning->for_age);
    log_pruned(&retention->for_size, pruning->for_size);
    if (!is_pruned)
        return false;
    if (retention->thinner)
        thinner_wake(retention->thinner, MAX(limits.now - options->thin_after, 0));
    log_kept(retention, pruning->kept_for);
    if (retention->last_read >= retention->next_save) {
        save_clock(options->state, &retention->clock);
        retention->next_save = retention->last_read + SAVE_INTERVAL;
    }
    return true;
}

void retention_free(struct retention *retention)
{
    if (!retention)
        return;
    thinner_free(retention->thinner);
    write_line(&retention->for_age);
    write_line(&retention->for_size);
    free(retention->kept_for);
    free(retention);
}
