#include "agent/commands/commands.h"
#include "agent/commands/perf_options.h"
#include "agent/commands/shared_options.h"
#include "agent/stat/counter.h"
#include "agent/stat/stat_print.h"
#include "agent/target/launch.h"
#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/text.h"
#include "probe/trial_series.h"
#include "report/export/output.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHORTEST_INTERVAL (10 * MILLISECOND)
#define REFRESH_PERIOD (100 * MILLISECOND)
#define REFRESH_REST 50 /* times as long as a refresh took, which keeps them to 2% of a CPU */

struct stat_settings {
    struct selection targets;
    string_list events;
    int64_t interval, duration; /* 0 if not given */
    uint64_t repeat;
    const char *output, *separator;
    bool topdown, json;
};

struct run {
    const struct stat_settings *settings;
    const struct stat_format *format;
    struct output *output;
    struct stat_printer printer;
    struct counter_plan *plan;
    struct launch *launch; /* or NULL */
    struct counter *counter;
    sigset_t signals;
    struct counts first, previous, latest;
    ARRAY(struct stat_result) results; /* one for each time that it has counted */
};

static void end_counting(struct run *run)
{
    counter_free(TAKE(run->counter));
    launch_free(TAKE(run->launch));
    counts_release(&run->first);
    counts_release(&run->previous);
    counts_release(&run->latest);
}

static void run_auto(struct run *run)
{
    end_counting(run);
    ARRAY_EACH (result, &run->results)
        stat_result_release(result);
    ARRAY_RELEASE(&run->results);
    counter_plan_free(run->plan);
    output_free(run->output);
}

/* They are blocked and waited for. */
static void catch_signals(sigset_t *signals)
{
    *signals = signals_hold_back();
    sigaddset(signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, signals, NULL);
}

static bool open_output(struct run *run, struct error *error)
{
    run->output = run->output ?: output_new(run->settings->output, error);
    if (run->output)
        run->printer.out = output_stream(run->output);
    return run->output;
}

/* The kernel takes the counters away at the exec of a program that its user may not inspect. */
static void check_command(struct run *run)
{
    const char *reason =
        "perf cannot follow a command that is set-user-ID, privileged or unreadable";

    if (!counter_plan_uses(run->plan, SOURCE_PERF) ||
        try_timer_on(launch_pid(run->launch), -1, false) != EACCES)
        return;
    if (run->first.rows.count > 1 || selection_is_live(&run->settings->targets)) {
        log_warning("%s, so its line is not a true count", reason);
        return;
    }
    counter_plan_without_perf(run->plan, reason);
    counter_refresh(run->counter);
}

static bool begin(struct run *run, struct error *error)
{
    const struct stat_settings *settings = run->settings;

    run->plan = run->plan ?: counter_plan_new(&settings->events, settings->topdown, error);
    if (!run->plan)
        return false;
    if (settings->targets.command) {
        run->launch = launch_new(settings->targets.command, error);
        if (!run->launch)
            return false;
    }
    run->counter = counter_new(run->plan, &settings->targets,
                               run->launch ? launch_pid(run->launch) : 0, error);
    if (!run->counter || !open_output(run, error))
        return false;
    if (!counter_plan_uses(run->plan, SOURCE_PERF) && !counter_plan_uses(run->plan, SOURCE_PROC))
        log_warning("none of these events counts here: %s", run->plan->events[0].reason);
    if (settings->targets.all && counter_plan_tracepoints(run->plan) && !run->results.count)
        log_note("what happens while a CPU idles is in no process's count; 'record --all' has it");
    catch_signals(&run->signals);
    counter_read(run->counter, &run->first);
    if (run->launch) {
        if (!launch_release(run->launch, error))
            return false;
        check_command(run);
        return true;
    }

    size_t count = run->first.rows.count;

    if (!settings->separator) /* scripts for perf read standard error too */
        log_note("counting %zu process%s%s", count, count == 1 ? "" : "es",
                 settings->duration ? "" : "; press Ctrl-C to stop");
    return true;
}

/* Prints the interval that ends with the latest counts. */
static void print_interval(struct run *run)
{
    AUTO(stat_result) struct stat_result result;

    stat_result_make(run->plan, run->previous.time ? &run->previous : &run->first, &run->latest,
                     &result);
    run->format->interval(&run->printer, &result, run->latest.time - run->first.time);
    fflush(run->printer.out);
}

static void end_interval(struct run *run)
{
    counter_read(run->counter, &run->latest);
    print_interval(run);

    struct counts spare = run->previous;

    run->previous = run->latest;
    run->latest = spare;
}

/* Leaves `si_signo` at 0 unless a signal came that should end the run. */
static void sleep_until(const struct run *run, int64_t deadline, siginfo_t *stop)
{
    struct timespec timeout = clock_timespec(MAX(deadline - clock_monotonic(), 0));
    int caught = sigtimedwait(&run->signals, stop, &timeout);

    stop->si_signo = caught < 0 || caught == SIGCHLD ? 0 : caught;
    if (stop->si_signo)
        shutdown_note_signal();
}

static bool targets_have_ended(struct run *run)
{
    return run->launch ? launch_has_ended(run->launch) : counter_is_finished(run->counter);
}

static void count_until_stopped(struct run *run, siginfo_t *stop)
{
    int64_t start = run->first.time, interval = run->settings->interval;
    int64_t end = run->settings->duration ? start + run->settings->duration : INT64_MAX;
    int64_t next_interval = interval ? start + interval : INT64_MAX;
    int64_t next_refresh = start + REFRESH_PERIOD;

    while (!ferror(run->printer.out)) {
        sleep_until(run, MIN(end, MIN(next_interval, next_refresh)), stop);

        int64_t now = clock_monotonic();

        if (stop->si_signo || now >= end || targets_have_ended(run))
            return;
        if (now >= next_interval) {
            end_interval(run);
            next_interval += ((now - next_interval) / interval + 1) * interval;
        }
        if (now >= next_refresh) {
            int64_t used = clock_read(CLOCK_THREAD_CPUTIME_ID);

            if (!interval && !run->launch)
                log_status("%s; Ctrl-C to finish",
                           format_progress(now - start, run->settings->duration).text);
            counter_refresh(run->counter);
            used = clock_read(CLOCK_THREAD_CPUTIME_ID) - used;
            next_refresh = now + MAX(REFRESH_PERIOD, REFRESH_REST * used);
        }
    }
}

/* Returns the exit status to pass on. Being ended because the time is up is no failure. */
static int finish_command(struct run *run, const siginfo_t *stop)
{
    if (launch_has_ended(run->launch)) {
        int status = launch_finish(run->launch, 0);

        counter_settle(run->counter, &run->latest);
        return status;
    }
    /* A signal from the terminal has reached the command as well. */
    if (stop->si_signo)
        return launch_finish(run->launch, stop->si_code == SI_KERNEL ? 0 : stop->si_signo);

    int status = launch_terminate(run->launch, !ferror(run->printer.out));

    return status == 128 + SIGTERM ? EXIT_DONE : status;
}

static bool keep_result(struct run *run, struct error *error)
{
    struct stat_result result;

    if (run->latest.rows.count == 0)
        return selection_explain_no_match(&run->settings->targets, error);
    counter_warn_of_unmatched(run->counter);
    counter_warn_of_uncounted(run->counter, &run->latest);
    if (run->settings->interval)
        print_interval(run);
    stat_result_make(run->plan, &run->first, &run->latest, &result);
    ARRAY_PUSH(&run->results, result);
    return true;
}

/* Sets `status` to the command's. A run that fails or is interrupted counts only if it is the
 * first. */
static bool count_all(struct run *run, int *status, struct error *error)
{
    siginfo_t stop = {0};

    do {
        end_counting(run);
        if (!begin(run, error))
            return false;
        count_until_stopped(run, &stop);
        log_status_clear();
        counter_read(run->counter, &run->latest);
        *status = run->launch ? finish_command(run, &stop) : EXIT_DONE;
        if (((!stop.si_signo && !*status) || !run->results.count) && !keep_result(run, error))
            return false;
    } while (run->results.count < run->settings->repeat && !stop.si_signo && !*status);
    if (run->results.count < run->settings->repeat)
        log_warning("stopped after %zu of the runs", run->results.count);
    return true;
}

static bool print_summary(struct run *run, struct error *error)
{
    struct stat_result *last = &run->results.items[run->results.count - 1];

    if (run->results.count > 1)
        stat_result_average(last, run->results.items, run->results.count);
    run->format->summary(&run->printer, last);
    return output_commit(run->output, error);
}

static void note_bare_interval(const struct arguments *arguments)
{
    ARRAY_EACH (option, &arguments->given)
        if (option->spec->parse == option_refresh_interval &&
            !parse_duration_with_unit(option->value, &(int64_t){0}, &(struct error){0}))
            log_note("-I %s is in seconds; for perf's milliseconds, write -I %sms", option->value,
                     option->value);
}

/* As with `perf stat -x, 2>FILE`, whose file would lack the counts. */
static void note_redirected_errors(const struct stat_settings *settings)
{
    struct stat out, errors;

    if (settings->separator && !settings->output && fstat(STDOUT_FILENO, &out) == 0 &&
        fstat(STDERR_FILENO, &errors) == 0 && S_ISREG(errors.st_mode) &&
        (errors.st_dev != out.st_dev || errors.st_ino != out.st_ino))
        log_note("unlike perf's, the counts go to standard output; for a file, give -o FILE");
}

static bool check_settings(struct stat_settings *settings, const struct arguments *arguments,
                           struct error *error)
{
    note_bare_interval(arguments);
    note_redirected_errors(settings);
    if (settings->interval && settings->interval < SHORTEST_INTERVAL)
        return error_usage(error, "an interval must be 10ms or longer");
    if (settings->interval && settings->repeat > 1)
        return error_usage(error, "-I cannot be combined with --repeat");
    if (settings->separator && (settings->json || settings->topdown))
        return error_usage(error, "-x cannot be combined with %s",
                           settings->json ? "--json" : "--topdown");
    return targets_finish(&settings->targets, arguments, true, &settings->duration, error) &&
           repeat_check(settings->repeat, &settings->targets, settings->duration, error);
}

static int run_stat(void *parsed, const struct arguments *arguments)
{
    struct stat_settings *settings = parsed;
    AUTO(run)
    struct run run = {
        .settings = settings,
        .format = settings->json        ? &stat_as_json
                  : settings->separator ? &stat_as_csv
                                        : &stat_as_text,
        .printer.separator = settings->separator,
    };
    struct error error;
    int status;

    if (!check_settings(settings, arguments, &error) || !count_all(&run, &status, &error) ||
        !print_summary(&run, &error))
        return command_fail(&error);
    return status;
}

static bool option_separator(void *field, const char *text, struct error *error)
{
    return option_text(field, text_equal(text, "\\t") ? "\t" : text, error);
}

static const struct option_spec stat_options[] = {
    {"event", 'e', "EVENT[,EVENT...]", option_texts, offsetof(struct stat_settings, events),
     "count these in place of the usual ones; tracepoints may be patterns, such as 'block:*'; "
     "'list' shows those that work",
     NULL},
    {"topdown", 0, NULL, option_flag, offsetof(struct stat_settings, topdown),
     "show what became of the pipeline's slots: retiring, bad speculation, frontend or backend "
     "bound",
     NULL},
    {"interval", 'I', "TIME", option_refresh_interval, offsetof(struct stat_settings, interval),
     "also print the counts of each interval", NULL},
    {"duration", 'd', "TIME", option_duration, offsetof(struct stat_settings, duration),
     "stop after this long", NULL},
    {"repeat", 'r', "N", option_repeat, offsetof(struct stat_settings, repeat),
     "count N times, and give the mean and the standard deviation", NULL},
    {"json", 0, NULL, option_flag, offsetof(struct stat_settings, json),
     "print JSON; with -I, one object on each line", NULL},
    {"field-separator", 'x', "SEP", option_separator, offsetof(struct stat_settings, separator),
     "print the totals in the fields of 'perf stat -x', with SEP between them", NULL},
    {"output", 'o', "FILE", option_text, offsetof(struct stat_settings, output),
     "write the results here, apart from a command's own output", NULL},
    {0},
};

const struct command stat_command = {
    .name = "stat",
    .summary = "count cycles, instructions, faults and more, for each process",
    .usage = "TARGETS [-e EVENTS] [--topdown] [-I TIME] [-d TIME] [-r N] [--json | -x SEP]",
    .description = "Counts events for each process, with its threads and children, until the\n"
                   "targets end, the time is up or you press Ctrl-C. Without a PMU it gives the\n"
                   "software counters. An event that does not count is shown as unavailable.",
    .examples = "$ stat -- make -j8\n"
                "$ stat --name 'postgres*' -d 10\n"
                "$ stat -p 812,813 -I 1s -e cycles:u,instructions:u\n"
                "$ stat -e 'syscalls:sys_enter_*' -- ./job\n"
                "$ stat --unit nginx --topdown --json -d 30\n",
    .groups =
        (const struct option_group[]){
            {"Targets", target_options, offsetof(struct stat_settings, targets)},
            {"Counting", stat_options, 0},
            {0},
        },
    .hints = perf_stat_hints,
    .operands = OPERANDS_COMMAND,
    .settings_size = sizeof(struct stat_settings),
    .run = run_stat,
};
