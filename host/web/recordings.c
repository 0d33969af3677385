#include "host/web/recordings.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "host/state/control_client.h"
#include "host/state/state_dir.h"
#include "host/web/workers.h"
#include "proto/net/wire.h"
#include "proto/recording.h"
#include "proto/segment.h"
#include "report/export/records.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define WEB_RECORDINGS_KEPT 32
#define WEB_RECORDINGS_AT_ONCE 8
#define SUFFIX ".vprof"

struct web_recording {
    char *id; /* the file's stem: the time in UTC, and then the guest */
    struct error failure;
    bool has_failed, is_empty;

    /* While it is under way. */
    struct web_recordings *recordings;
    char *guest;
    Virtprof__Order *order;
    struct recording_writer *writer;
    uint64_t samples;
    int64_t began; /* on the monotonic clock */
    int finish_fd; /* -1 once it is over */
};

struct web_recordings {
    const char *state;
    char *folder;
    struct workers *workers;
    pthread_mutex_t lock;
    ARRAY(struct web_recording *) list; /* the oldest first */
};

static void web_recording_free(struct web_recording *recording)
{
    if (!recording)
        return;
    free(recording->id);
    free(recording->guest);
    if (recording->order)
        virtprof__order__free_unpacked(recording->order, NULL);
    recording_writer_free(recording->writer);
    descriptor_auto(&recording->finish_fd);
    free(recording);
}
DEFINE_AUTO(web_recording)

static struct web_recording *web_recording_new(char *id)
{
    struct web_recording *recording = NEW(struct web_recording);

    recording->id = id;
    recording->finish_fd = -1;
    return recording;
}

static char *path_for(const struct web_recordings *recordings, const char *id)
{
    return text_format("%s/%s" SUFFIX, recordings->folder, id);
}

static struct web_recording *find(const struct web_recordings *recordings, const char *id)
{
    ARRAY_EACH (recording, &recordings->list)
        if (text_equal((*recording)->id, id))
            return *recording;
    return NULL;
}

static int is_recording(const struct dirent *entry)
{
    return isdigit((unsigned char)*entry->d_name) && text_ends_with(entry->d_name, SUFFIX);
}

struct web_recordings *web_recordings_new(const char *state)
{
    struct web_recordings *recordings = NEW(struct web_recordings);
    struct dirent **entries = NULL;

    *recordings = (struct web_recordings){
        .state = state,
        .folder = text_format("%s/recordings", state),
        .workers = workers_new(WEB_RECORDINGS_AT_ONCE, WEB_RECORDINGS_AT_ONCE),
        .lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0, count = scandir(recordings->folder, &entries, is_recording, alphasort);
         i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];

        ARRAY_PUSH(&recordings->list, web_recording_new(duplicate(
                                          entry->d_name, strlen(entry->d_name) - strlen(SUFFIX))));
    }
    free(entries);
    return recordings;
}

bool web_recordings_retire(struct web_recordings *recordings, int64_t deadline)
{
    if (!recordings)
        return true;
    pthread_mutex_lock(&recordings->lock);
    ARRAY_EACH (recording, &recordings->list)
        if ((*recording)->finish_fd >= 0)
            eventfd_write((*recording)->finish_fd, 1);
    pthread_mutex_unlock(&recordings->lock);
    if (!workers_retire(recordings->workers, deadline))
        return false;
    ARRAY_EACH (recording, &recordings->list)
        web_recording_free(*recording);
    free(recordings->list.items);
    free(recordings->folder);
    free(recordings);
    return true;
}

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct web_recording *recording = context;
    Virtprof__Batch named = *batch;
    Virtprof__Machine machine;

    /* A guest is called what the collector calls it, whatever it says. */
    if (batch->machine) {
        machine = *batch->machine;
        machine.hostname = recording->guest;
        named.machine = &machine;
    }
    recording->samples += batch_sample_count(batch);
    if (recording_size(recording->writer) <= ORDER_SIZE_LIMIT)
        return recording_write_batch(recording->writer, &named, error);
    error_set(error, "the recording has passed %zu MiB", ORDER_SIZE_LIMIT / MIB);
    return error_remedy(error, "ask for fewer processes, a lower rate or a shorter time");
}

static bool delete_file(const struct web_recording *recording,
                        const struct web_recordings *recordings)
{
    AUTO_FREE char *path = path_for(recordings, recording->id);

    return unlink(path) == 0;
}

static bool ended_alike(const struct web_recording *recording, const struct web_recording *ended)
{
    return recording->finish_fd < 0 && recording->has_failed == ended->has_failed &&
           recording->is_empty == ended->is_empty;
}

/* Only for another that ended the same way, so that no failure costs a good recording. */
static void drop_oldest(struct web_recordings *recordings, const struct web_recording *ended)
{
    size_t alike = 0, kept = 0;

    ARRAY_EACH (recording, &recordings->list)
        alike += ended_alike(*recording, ended);
    ARRAY_EACH (recording, &recordings->list) {
        if (alike <= WEB_RECORDINGS_KEPT || *recording == ended ||
            !ended_alike(*recording, ended)) {
            recordings->list.items[kept++] = *recording;
            continue;
        }
        if (delete_file(*recording, recordings))
            log_note("deleted the recording %s, to keep the newest %d", (*recording)->id,
                     WEB_RECORDINGS_KEPT);
        web_recording_free(*recording);
        alike--;
    }
    recordings->list.count = kept;
}

static void run_recording(void *job)
{
    struct web_recording *recording = job;
    struct web_recordings *recordings = recording->recordings;
    struct control_sink sink = {take_batch, recording, recording->finish_fd};
    struct error error = {0};
    bool is_done =
        control_record(recordings->state, recording->guest, VIRTPROF__QUESTION__QUESTION_RECORD,
                       recording->order, &sink, &error) &&
        recording_write_end(recording->writer, &error);

    recording_writer_free(TAKE(recording->writer));
    pthread_mutex_lock(&recordings->lock);
    recording->failure = error;
    recording->has_failed = !is_done;
    recording->is_empty = !recording->samples;
    if (recording->has_failed && recording->is_empty)
        delete_file(recording, recordings);
    close(take_descriptor(&recording->finish_fd));
    drop_oldest(recordings, recording);
    pthread_mutex_unlock(&recordings->lock);
}

static char *unused_id(const struct web_recordings *recordings, const char *guest)
{
    char when[32];
    struct tm parts;
    AUTO_FREE char *stem = NULL;

    strftime(when, sizeof(when), "%Y%m%d-%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    stem = text_format("%s-%.100s", when, guest);
    for (char *at = stem; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._-", *at))
            *at = '_';

    char *id = text_copy(stem);

    for (unsigned number = 2; find(recordings, id); number++) {
        free(id);
        id = text_format("%s.%u", stem, number);
    }
    return id;
}

static char *start_recording(struct web_recordings *recordings, const char *guest,
                             const Virtprof__Order *order, struct error *error)
{
    AUTO(web_recording)
    struct web_recording *recording = web_recording_new(unused_id(recordings, guest));
    AUTO_FREE char *path = path_for(recordings, recording->id);

    recording->recordings = recordings;
    recording->guest = text_copy(guest);
    recording->began = clock_monotonic();
    recording->order = message_copy(&order->base);
    if (!state_make(recordings->folder, error) ||
        !(recording->writer = recording_writer_new(path, error)))
        return NULL;
    if ((recording->finish_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        error_system(error, errno, "cannot start a recording");
        return NULL;
    }
    if (!workers_submit(recordings->workers, run_recording, recording)) {
        error_system(error, EBUSY, "cannot have more than %d recordings at once",
                     WEB_RECORDINGS_AT_ONCE);
        return NULL;
    }

    char *id = text_copy(recording->id);

    ARRAY_PUSH(&recordings->list, TAKE(recording));
    return id;
}

char *web_recordings_start(struct web_recordings *recordings, const char *guest,
                           const Virtprof__Order *order, struct error *error)
{
    pthread_mutex_lock(&recordings->lock);

    char *id = start_recording(recordings, guest, order, error);

    pthread_mutex_unlock(&recordings->lock);
    return id;
}

bool web_recordings_finish(struct web_recordings *recordings, const char *id)
{
    pthread_mutex_lock(&recordings->lock);

    struct web_recording *recording = find(recordings, id);

    if (recording && recording->finish_fd >= 0)
        eventfd_write(recording->finish_fd, 1);
    pthread_mutex_unlock(&recordings->lock);
    return recording;
}

static const char *state_of(const struct web_recording *recording)
{
    if (recording->finish_fd >= 0)
        return "recording";
    return !recording->has_failed ? "ready" : recording->is_empty ? "failed" : "cut_short";
}

static json_t *recording_json(const struct web_recording *recording)
{
    bool is_running = recording->finish_fd >= 0;
    int64_t elapsed = clock_monotonic() - recording->began;
    const char *remedy = recording->failure.remedy;

    /* clang-format off */
    return json_pack(
        "{so so ss ss so so so so so}",
        "id", records_text(recording->id),
        "name", records_text(recording->id),
        "kind", "ordered",
        "state", state_of(recording),
        "error", records_text(recording->has_failed ? recording->failure.message : NULL),
        "remedy", records_text(recording->has_failed && *remedy ? remedy : NULL),
        "guest", records_text(recording->guest),
        "elapsed_ns", is_running ? records_number(elapsed) : json_null(),
        "duration_ns", is_running ? records_number(recording->order->duration_ns) : json_null());
    /* clang-format on */
}

void web_recordings_list(struct web_recordings *recordings, json_t *sources)
{
    pthread_mutex_lock(&recordings->lock);
    for (size_t i = recordings->list.count; i--;)
        json_array_append_new(sources, recording_json(recordings->list.items[i]));
    pthread_mutex_unlock(&recordings->lock);
}

char *web_recordings_path(struct web_recordings *recordings, const char *id)
{
    pthread_mutex_lock(&recordings->lock);

    bool is_known = find(recordings, id);

    pthread_mutex_unlock(&recordings->lock);
    return is_known ? path_for(recordings, id) : NULL;
}
