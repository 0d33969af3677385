#include "host/web/recordings.h"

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

#define ORDERS_KEPT 32
#define ORDERS_AT_ONCE 8
#define SUFFIX ".vprof"

struct order {
    char *id; /* the file's stem: the time, and then the guest */
    struct error failure;
    bool has_failed, is_empty;

    /* While it is under way. */
    struct orders *orders;
    char *guest;
    Virtprof__Order *message;
    struct recording_writer *writer;
    uint64_t samples;
    int finish_fd; /* -1 once it is over */
};

struct orders {
    const char *state;
    char *folder;
    struct workers *workers;
    pthread_mutex_t lock;
    ARRAY(struct order *) list; /* the oldest first */
};

static void order_free(struct order *order)
{
    if (!order)
        return;
    free(order->id);
    free(order->guest);
    if (order->message)
        virtprof__order__free_unpacked(order->message, NULL);
    recording_writer_free(order->writer);
    descriptor_auto(&order->finish_fd);
    free(order);
}
DEFINE_AUTO(order)

static struct order *order_new(char *id)
{
    struct order *order = NEW(struct order);

    order->id = id;
    order->finish_fd = -1;
    return order;
}

static char *path_for(const struct orders *orders, const char *id)
{
    return text_format("%s/%s" SUFFIX, orders->folder, id);
}

static struct order *find(const struct orders *orders, const char *id)
{
    ARRAY_EACH (order, &orders->list)
        if (text_equal((*order)->id, id))
            return *order;
    return NULL;
}

static int is_recording(const struct dirent *entry)
{
    return isdigit((unsigned char)*entry->d_name) && text_ends_with(entry->d_name, SUFFIX);
}

struct orders *orders_new(const char *state)
{
    struct orders *orders = NEW(struct orders);
    struct dirent **entries = NULL;

    *orders = (struct orders){.state = state,
                              .folder = text_format("%s/recordings", state),
                              .workers = workers_new(ORDERS_AT_ONCE, ORDERS_AT_ONCE),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0, count = scandir(orders->folder, &entries, is_recording, alphasort); i < count;
         i++) {
        AUTO_FREE struct dirent *entry = entries[i];

        ARRAY_PUSH(&orders->list,
                   order_new(duplicate(entry->d_name, strlen(entry->d_name) - strlen(SUFFIX))));
    }
    free(entries);
    return orders;
}

bool orders_retire(struct orders *orders, int64_t deadline)
{
    if (!orders)
        return true;
    pthread_mutex_lock(&orders->lock);
    ARRAY_EACH (order, &orders->list)
        if ((*order)->finish_fd >= 0)
            eventfd_write((*order)->finish_fd, 1);
    pthread_mutex_unlock(&orders->lock);
    if (!workers_retire(orders->workers, deadline))
        return false;
    ARRAY_EACH (order, &orders->list)
        order_free(*order);
    free(orders->list.items);
    free(orders->folder);
    free(orders);
    return true;
}

static bool take_batch(void *context, Virtprof__Batch *batch, struct error *error)
{
    struct order *order = context;
    Virtprof__Batch named = *batch;
    Virtprof__Machine machine;

    /* A guest is called what the collector calls it, whatever it says. */
    if (batch->machine) {
        machine = *batch->machine;
        machine.hostname = order->guest;
        named.machine = &machine;
    }
    order->samples += batch_sample_count(batch);
    if (recording_size(order->writer) <= ORDER_SIZE_LIMIT)
        return recording_write_batch(order->writer, &named, error);
    error_set(error, "the recording has passed %zu MiB", ORDER_SIZE_LIMIT / MIB);
    return error_remedy(error, "ask for fewer processes, a lower rate or a shorter time");
}

static bool delete_file(const struct order *order, const struct orders *orders)
{
    AUTO_FREE char *path = path_for(orders, order->id);

    return unlink(path) == 0;
}

static bool ended_alike(const struct order *order, const struct order *ended)
{
    return order->finish_fd < 0 && order->has_failed == ended->has_failed &&
           order->is_empty == ended->is_empty;
}

/* Only for another that ended the same way, so that no failure costs a good recording. */
static void drop_oldest(struct orders *orders, const struct order *ended)
{
    size_t alike = 0, kept = 0;

    ARRAY_EACH (order, &orders->list)
        alike += ended_alike(*order, ended);
    ARRAY_EACH (order, &orders->list) {
        if (alike <= ORDERS_KEPT || *order == ended || !ended_alike(*order, ended)) {
            orders->list.items[kept++] = *order;
            continue;
        }
        if (delete_file(*order, orders))
            log_note("deleted the recording %s, to keep the newest %d", (*order)->id, ORDERS_KEPT);
        order_free(*order);
        alike--;
    }
    orders->list.count = kept;
}

static void carry_out(void *job)
{
    struct order *order = job;
    struct orders *orders = order->orders;
    struct control_sink sink = {take_batch, order, order->finish_fd};
    struct error error = {0};
    bool is_done = control_record(orders->state, order->guest, order->message, &sink, &error) &&
                   recording_write_end(order->writer, &error);

    recording_writer_free(TAKE(order->writer));
    pthread_mutex_lock(&orders->lock);
    order->failure = error;
    order->has_failed = !is_done;
    order->is_empty = !order->samples;
    if (order->has_failed && order->is_empty)
        delete_file(order, orders);
    close(take_descriptor(&order->finish_fd));
    drop_oldest(orders, order);
    pthread_mutex_unlock(&orders->lock);
}

static char *unused_id(const struct orders *orders, const char *guest)
{
    char when[32];
    struct tm parts;
    AUTO_FREE char *stem = NULL;

    strftime(when, sizeof(when), "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &parts));
    stem = text_format("%s-%.100s", when, guest);
    for (char *at = stem; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._-", *at))
            *at = '_';

    char *id = text_copy(stem);

    for (unsigned number = 2; find(orders, id); number++) {
        free(id);
        id = text_format("%s.%u", stem, number);
    }
    return id;
}

static char *place(struct orders *orders, const char *guest, const Virtprof__Order *message,
                   struct error *error)
{
    AUTO(order) struct order *order = order_new(unused_id(orders, guest));
    AUTO_FREE char *path = path_for(orders, order->id);

    order->orders = orders;
    order->guest = text_copy(guest);
    order->message = message_copy(&message->base);
    if (!state_make(orders->folder, error) ||
        !(order->writer = recording_writer_new(path, true, error)))
        return NULL;
    if ((order->finish_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        error_system(error, errno, "cannot start a recording");
        return NULL;
    }
    if (!workers_submit(orders->workers, carry_out, order)) {
        error_system(error, EBUSY, "cannot have more than %d recordings at once", ORDERS_AT_ONCE);
        return NULL;
    }

    char *id = text_copy(order->id);

    ARRAY_PUSH(&orders->list, TAKE(order));
    return id;
}

char *orders_place(struct orders *orders, const char *guest, const Virtprof__Order *order,
                   struct error *error)
{
    pthread_mutex_lock(&orders->lock);

    char *id = place(orders, guest, order, error);

    pthread_mutex_unlock(&orders->lock);
    return id;
}

bool orders_finish(struct orders *orders, const char *id)
{
    pthread_mutex_lock(&orders->lock);

    struct order *order = find(orders, id);

    if (order && order->finish_fd >= 0)
        eventfd_write(order->finish_fd, 1);
    pthread_mutex_unlock(&orders->lock);
    return order;
}

static json_t *order_json(const struct order *order)
{
    const char *state = order->finish_fd >= 0 ? "recording"
                        : order->has_failed   ? "failed"
                                              : "ready";

    return json_pack("{so so ss ss so so}", "id", sheet_text(order->id), "name",
                     sheet_text(order->id), "kind", "ordered", "state", state, "error",
                     sheet_text(order->has_failed ? order->failure.message : NULL), "remedy",
                     sheet_text(order->has_failed ? order->failure.remedy : NULL));
}

void orders_list(struct orders *orders, json_t *sources)
{
    pthread_mutex_lock(&orders->lock);
    for (size_t i = orders->list.count; i--;)
        json_array_append_new(sources, order_json(orders->list.items[i]));
    pthread_mutex_unlock(&orders->lock);
}

char *orders_path(struct orders *orders, const char *id)
{
    pthread_mutex_lock(&orders->lock);

    bool is_known = find(orders, id);

    pthread_mutex_unlock(&orders->lock);
    return is_known ? path_for(orders, id) : NULL;
}
