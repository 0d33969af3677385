#include "host/virt/domain_profiler.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/virt/domain_batches.h"
#include "proto/recording.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define BATCH_INTERVAL (10 * SECOND - 500 * MILLISECOND) /* ten of the recording's */
#define RETRY_PAUSE MINUTE

/* The recorder ends with the thread that started it. */
static pid_t start_recorder(const struct domain_profiling *profiling, int output)
{
    AUTO(array) string_list words = {0};
    AUTO_FREE char *frequency = text_format("--frequency=%u", profiling->frequency);
    const char *fixed[] = {"virtprof",        "record",  "--sampler=timer",
                           "--duration=365d", "--quiet", frequency,
                           "--output=-",      "--state", profiling->state};
    sigset_t none;

    TABLE_EACH (word, fixed)
        ARRAY_PUSH(&words, *word);
    ARRAY_EACH (domain, &profiling->domains) {
        ARRAY_PUSH(&words, "--domain");
        ARRAY_PUSH(&words, *domain);
    }
    ARRAY_PUSH(&words, profiling->exits ? "--exits" : NULL);
    ARRAY_PUSH(&words, NULL);
    sigemptyset(&none);

    pid_t pid = fork();

    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        sigprocmask(SIG_SETMASK, &none, NULL);
        dup2(output, STDOUT_FILENO);
        execv("/proc/self/exe", (char *const *)words.items);
        _exit(EXIT_FAILURE);
    }
    return pid;
}

struct reading {
    struct domain_batches *batches;
    int input;
};

static bool take_message(void *batches, Virtprof__Message *message, struct error *error)
{
    return message->body_case != VIRTPROF__MESSAGE__BODY_BATCH ||
           domain_batches_add(batches, message->batch, error);
}

static void *read_recording(void *context)
{
    const struct reading *reading = context;
    struct recording_damage damage;
    struct error error;

    if (!recording_read_from(reading->input, "the domains' recording", take_message,
                             reading->batches, &damage, &error))
        log_debug("%s", error.message);
    domain_batches_finish(reading->batches);
    return NULL;
}

/* Until the recorder ends, or must. */
static void follow_recorder(const struct domain_profiling *profiling,
                            struct domain_batches *batches, int stop_fd)
{
    int ends[2];
    pthread_t reader;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return;

    AUTO_CLOSE int input = ends[0];
    struct reading reading = {batches, input};
    pid_t pid = start_recorder(profiling, ends[1]);

    close(ends[1]);
    if (pid < 0)
        return;

    bool is_reading = pthread_create(&reader, NULL, read_recording, &reading) == 0;
    struct pollfd watched[] = {{stop_fd, POLLIN, 0}, {input, 0, 0}};

    while (is_reading && poll(watched, LENGTH(watched), -1) <= 0)
        continue;
    kill(pid, SIGTERM);
    waitpid(pid, NULL, 0);
    if (is_reading)
        pthread_join(reader, NULL);
}

void domain_profiler_run(const struct domain_profiling *profiling, struct domain_sink sink,
                         int stop_fd)
{
    struct domain_batches batches = {sink, .interval = BATCH_INTERVAL};
    struct pollfd stop = {stop_fd, POLLIN, 0};

    do {
        follow_recorder(profiling, &batches, stop_fd);
        if (poll(&stop, 1, 0) <= 0)
            log_warning("the domains are not being profiled; trying again in a minute");
    } while (poll(&stop, 1, RETRY_PAUSE / MILLISECOND) <= 0);
}
