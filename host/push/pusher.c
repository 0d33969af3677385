#include "host/push/pusher.h"

#include "common/hash.h"
#include "common/log.h"
#include "common/map.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/text.h"
#include "host/push/packed_row.h"
#include "host/push/sender.h"

#include <stdatomic.h>

/* At the end, requests are begun for the first of these, and waited for until the second. */
#define LAST_STARTS SECOND
#define LAST_ANSWERS (2500 * MILLISECOND)
#define LONGEST_POLL MINUTE
#define VOIDED_LIMIT 100000
#define PUSHED_LIMIT 32768

struct pusher {
    size_t count;
    struct destination destinations[DESTINATION_LIMIT];
    struct push_status statuses[DESTINATION_LIMIT];
    struct sender *senders[DESTINATION_LIMIT];
    struct sender_tools tools;
    pthread_t thread;
    bool has_thread, has_failed_to_write;
    _Atomic int64_t stop_time; /* 0 until it is asked to */
    struct map voided;         /* the batches that are awaited again after a failed commit */
    struct map pushed[2];      /* the latest batches that counted, and those before them */
};

bool push_check_destination(const char *text, struct error *error)
{
    AUTO(destination) struct destination destination = {0};

    return destination_parse(text, &destination, error);
}

size_t push_descriptor_count(const struct push_options *options)
{
    return options->destinations.count * (PARALLEL_LIMIT + 2);
}

static void take_results(struct pusher *pusher)
{
    int left;

    curl_multi_perform(pusher->tools.multi, &left);
    for (CURLMsg *message; (message = curl_multi_info_read(pusher->tools.multi, &left));)
        if (message->msg == CURLMSG_DONE)
            sender_take_result(message->easy_handle, message->data.result);
}

static void *work(void *context)
{
    struct pusher *pusher = context;

    for (;;) {
        int64_t stop_time = pusher->stop_time, now = clock_monotonic();
        int64_t end = stop_time ? MIN(stop_time + LAST_ANSWERS, shutdown_deadline()) : INT64_MAX;
        int64_t wake_time = MIN(now + LONGEST_POLL, end);
        uint64_t oldest = UINT64_MAX;
        bool is_busy = false;

        take_results(pusher);
        for (size_t i = 0; i < pusher->count; i++) {
            wake_time = MIN(wake_time, sender_run(pusher->senders[i],
                                                  !stop_time || now < stop_time + LAST_STARTS));
            oldest = MIN(oldest, sender_oldest_place(pusher->senders[i]));
            is_busy |= sender_is_busy(pusher->senders[i]);
        }
        outbox_trim(pusher->tools.outbox, oldest);
        if (stop_time && (!is_busy || now >= end))
            return NULL;
        curl_multi_poll(pusher->tools.multi, NULL, 0, clock_timeout_until(wake_time), NULL);
    }
}

static bool add_destination(struct pusher *pusher, const char *text, struct error *error)
{
    if (pusher->count == DESTINATION_LIMIT)
        return error_usage(error, "--push can be given at most %d times", DESTINATION_LIMIT);

    struct destination *added = &pusher->destinations[pusher->count++];
    unsigned place = 1;

    if (!destination_parse(text, added, error))
        return false;
    for (const struct destination *other = pusher->destinations; other < added; other++) {
        if (text_equal(other->name, added->name))
            return error_usage(error, "%s is named twice, and would get each sample twice",
                               added->name);
        place += other->protocol == added->protocol;
    }
    push_status_init(&pusher->statuses[pusher->count - 1], added);
    return destination_read_settings(added, place, error);
}

static bool start(struct pusher *pusher, const struct push_options *options, const char *folder,
                  struct error *error)
{
    struct sender_tools *tools = &pusher->tools;

    ARRAY_EACH (text, &options->destinations)
        if (!add_destination(pusher, *text, error))
            return false;
    tools->outbox = outbox_open(folder, options->outbox_size ?: OUTBOX_DEFAULT_SIZE, error);
    if (!tools->outbox)
        return false;
    /* Left alone, libcurl closes the connections beyond four for each request under way. */
    curl_multi_setopt(tools->multi, CURLMOPT_MAXCONNECTS, (long)(pusher->count * PARALLEL_LIMIT));
    progress_reassign(folder, pusher->destinations, pusher->count);
    for (size_t i = 0; i < pusher->count; i++) {
        pusher->senders[i] =
            sender_new(&pusher->destinations[i], tools, &pusher->statuses[i], folder, error);
        if (!pusher->senders[i])
            return false;
        log_note("pushing to %s", pusher->destinations[i].name);
    }

    int code = signals_start_masked_thread(&pusher->thread, work, pusher);

    pusher->has_thread = code == 0;
    return pusher->has_thread || error_system(error, code, "cannot start the thread that pushes");
}

struct pusher *pusher_new(const struct push_options *options, const char *state,
                          struct error *error)
{
    struct pusher *pusher = NEW(struct pusher);
    AUTO_FREE char *folder = text_format("%s/outbox", state);

    curl_global_init(CURL_GLOBAL_DEFAULT);
    pusher->tools.multi = must_have(curl_multi_init());
    pusher->tools.gzipper = gzipper_new();
    if (start(pusher, options, folder, error))
        return pusher;
    pusher_free(pusher);
    return NULL;
}

void pusher_free(struct pusher *pusher)
{
    if (!pusher)
        return;
    if (pusher->has_thread) {
        pusher->stop_time = clock_monotonic();
        curl_multi_wakeup(pusher->tools.multi);
        pthread_join(pusher->thread, NULL);
    }
    for (size_t i = 0; i < pusher->count; i++) {
        if (pusher->has_thread)
            push_status_summarize(&pusher->statuses[i]);
        sender_free(pusher->senders[i]);
    }
    curl_multi_cleanup(pusher->tools.multi);
    TABLE_EACH (destination, pusher->destinations)
        destination_release(destination);
    outbox_free(pusher->tools.outbox);
    gzipper_free(pusher->tools.gzipper);
    name_cache_release(&pusher->tools.names);
    map_release(&pusher->voided);
    TABLE_EACH (pushed, pusher->pushed)
        map_release(pushed);
    free(pusher);
}

static void settle(struct pusher *pusher, const bool *counts)
{
    outbox_settle(pusher->tools.outbox, counts);
    curl_multi_wakeup(pusher->tools.multi);
}

static uint64_t key_of(struct row_identity row)
{
    uint64_t numbers[] = {row.number, row.fingerprint, hash_bytes(row.guest, strlen(row.guest))};

    return hash_after(hash_bytes(row.run_id, RUN_ID_SIZE), numbers, sizeof(numbers));
}

static uint64_t key_of_row(const struct row *row)
{
    return key_of((struct row_identity){row->guest, row->run_id, row->number, row->fingerprint});
}

static bool was_pushed(const struct pusher *pusher, uint64_t key)
{
    return map_get(&pusher->pushed[0], key) || map_get(&pusher->pushed[1], key);
}

static void note_pushed(struct pusher *pusher, uint64_t key)
{
    if (pusher->pushed[0].count == PUSHED_LIMIT) {
        map_release(&pusher->pushed[1]);
        pusher->pushed[1] = pusher->pushed[0];
        pusher->pushed[0] = (struct map){0};
    }
    map_put(&pusher->pushed[0], key, pusher);
    map_remove(&pusher->voided, key);
}

static void note_voided(struct pusher *pusher, uint64_t key)
{
    if (pusher->voided.count == VOIDED_LIMIT)
        map_release(&pusher->voided);
    map_put(&pusher->voided, key, pusher);
}

/* A server may finish a commit after it gave no receipt for it, and then call that a repeat. */
static bool take_if_unpushed(struct pusher *pusher, const struct row *row)
{
    uint64_t key = key_of_row(row);
    bool was_voided = map_remove(&pusher->voided, key);
    bool is_due = row->outcome == ROW_STORED || (row->outcome == ROW_REPEATED && was_voided);

    /* Any other repeat was pushed before this collector started, or by another. */
    if (row->outcome == ROW_STORED || row->outcome == ROW_REPEATED)
        note_pushed(pusher, key);
    return is_due;
}

/* A store has no hole that an agent could fill, so a batch below the highest was pruned. */
static bool ask_store(struct store *store, struct row_identity row, bool *has_it,
                      struct error *error)
{
    struct store_run run = {0};
    bool has_answer =
        store_find_run(store, row.guest, row.run_id, row.number, row.number, &run, error);

    *has_it = run.receipts.count ? run.receipts.items->fingerprint == row.fingerprint
                                 : run.highest_batch >= row.number;
    ARRAY_RELEASE(&run.receipts);
    return has_answer;
}

bool pusher_settle(struct pusher *pusher, struct store *store, struct error *error)
{
    struct outbox *outbox = pusher->tools.outbox;
    size_t count = outbox_unsettled_count(outbox);
    AUTO_FREE bool *counts = allocate(count, sizeof(*counts));
    AUTO(outbox_record) struct outbox_record record = {0};

    for (size_t i = 0; i < count; i++) {
        counts[i] = true; /* if it cannot be read, the senders will tell of that */
        if (!outbox_read_unsettled(outbox, i, &record))
            continue;

        struct cursor packed = cursor_over(record.body.bytes, record.body.size);
        struct row_identity row = packed_row_identity(&packed);

        if (packed.failed)
            continue;
        if (!ask_store(store, row, &counts[i], error))
            return false;
        (counts[i] ? note_pushed : note_voided)(pusher, key_of(row));
    }
    if (count)
        settle(pusher, counts);
    return true;
}

typedef ARRAY(struct row *) row_list;

/*
 * An agent that reconnects sends again what was on its way to the store. If the commit of such a
 * repeat fails, the store still has the batch, so a record of it would count a second time.
 */
static row_list rows_to_push(const struct pusher *pusher, struct row *const *rows, size_t count)
{
    AUTO(map) struct map listed = {0};
    row_list list = {0};

    for (size_t i = 0; i < count; i++) {
        uint64_t key = key_of_row(rows[i]);

        if (!rows[i]->sample_count || was_pushed(pusher, key) || map_get(&listed, key))
            continue;
        map_put(&listed, key, rows[i]);
        ARRAY_PUSH(&list, rows[i]);
    }
    return list;
}

/* The store matters more, so its commit goes ahead even if this fails. */
static bool write_ahead(struct pusher *pusher, const row_list *rows)
{
    struct outbox *outbox = pusher->tools.outbox;
    struct error error;

    ARRAY_EACH (row, rows) {
        row_pack(*row, outbox_begin_record(outbox));
        outbox_end_record(outbox, (*row)->sample_count);
    }

    bool is_written = outbox_write(outbox, &error);

    if (!is_written && !pusher->has_failed_to_write)
        log_retry(&error);
    pusher->has_failed_to_write = !is_written;
    return is_written;
}

bool pusher_append(struct pusher *pusher, struct store *store, struct row *const *rows,
                   size_t count, struct error *error)
{
    AUTO_FREE bool *counts = allocate(count, sizeof(*counts));
    uint64_t samples = 0;

    if (!pusher_settle(pusher, store, error))
        return false;

    AUTO(array) row_list recorded = rows_to_push(pusher, rows, count);
    bool is_written = write_ahead(pusher, &recorded);

    /* A server may have stored rows and failed to say so. */
    if (!store_append(store, rows, count, error))
        return false;
    for (size_t i = 0; i < recorded.count; i++) {
        counts[i] = take_if_unpushed(pusher, recorded.items[i]);
        samples += counts[i] ? recorded.items[i]->sample_count : 0;
    }
    if (is_written && recorded.count)
        settle(pusher, counts);
    for (size_t i = 0; !is_written && i < pusher->count; i++)
        push_status_drop(&pusher->statuses[i], samples, DROP_UNWRITTEN);
    return true;
}

bool pusher_describe(struct pusher *pusher, size_t destination, Virtprof__Push *figures)
{
    if (destination >= pusher->count)
        return false;

    struct outbox_extent extent = outbox_extent(pusher->tools.outbox);

    *figures = push_status_figures(&pusher->statuses[destination]);
    figures->outbox_bytes = extent.written - extent.start.bytes;
    return true;
}
