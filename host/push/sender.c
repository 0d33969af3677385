#include "host/push/sender.h"

#include "common/random.h"

#include <errno.h>

#define LOADED_LIMIT (16 * MIB) /* of open records, as the outbox has them */
#define ANSWER_LIMIT (64 * KIB)
#define SMALLEST_REQUEST (4 * KIB)
#define FIRST_DELAY (100 * MILLISECOND)
#define LONGEST_DELAY (15 * SECOND)
#define RETRY_AFTER_LIMIT (10 * MINUTE)
#define MISCONFIGURED_FAILURES 6 /* what one such answer counts as */

/* An open record, and its next request. */
struct delivery {
    struct sender *sender;
    bool is_open, is_running;
    struct open_record record;
    struct flat_profile *flat; /* NULL until it is needed */
    size_t record_size;

    struct flat_part part;
    struct buffer body, answer;     /* the first is empty until it has been made */
    size_t plain_size, entry_limit; /* the second is 0 unless it has proved too large */
    unsigned failures;
    int64_t started, retry_time;
    CURL *handle;
    struct curl_slist *headers;
};

struct sender {
    struct destination *destination;
    struct sender_tools *tools;
    struct push_status *status;
    int progress_fd;
    struct outbox_place next;
    struct outbox_record read;
    struct delivery deliveries[PARALLEL_LIMIT];
    size_t size_limit, loaded;

    /* A failure narrows it to one request at a time, and each success widens it by one. */
    unsigned running, window, failures;
    int64_t failure_time, resume_time;
    uint64_t random;
};

static void save_progress(struct sender *sender)
{
    struct push_progress progress = {.next = sender->next};

    TABLE_EACH (delivery, sender->deliveries)
        if (delivery->is_open)
            progress.open[progress.open_count++] = delivery->record;
    if (!progress_save(sender->progress_fd, &progress))
        push_status_note_unsaved(sender->status, errno);
}

struct sender *sender_new(struct destination *destination, struct sender_tools *tools,
                          struct push_status *status, const char *folder, struct error *error)
{
    struct push_progress progress;
    int fd = progress_open(folder, destination, outbox_extent(tools->outbox), &progress, error);

    if (fd < 0)
        return NULL;

    struct sender *sender = NEW(struct sender);

    *sender = (struct sender){destination,   tools,
                              status,        fd,
                              progress.next, .size_limit = destination->protocol->limits.size,
                              .window = 1};
    for (size_t i = 0; i < PARALLEL_LIMIT; i++)
        sender->deliveries[i] =
            (struct delivery){sender, i < progress.open_count, .record = progress.open[i]};
    return sender;
}

static void close_record(struct delivery *delivery)
{
    flat_profile_free(TAKE(delivery->flat));
    buffer_release(&delivery->body);
    delivery->sender->loaded -= delivery->record_size;
    delivery->record_size = 0;
    delivery->is_open = false;
}

void sender_free(struct sender *sender)
{
    if (!sender)
        return;
    TABLE_EACH (delivery, sender->deliveries) {
        if (delivery->is_running)
            curl_multi_remove_handle(sender->tools->multi, delivery->handle);
        curl_easy_cleanup(delivery->handle);
        curl_slist_free_all(delivery->headers);
        buffer_release(&delivery->answer);
        close_record(delivery);
    }
    outbox_record_release(&sender->read);
    descriptor_auto(&sender->progress_fd);
    free(sender);
}

/* From the record that was read last, if `was_read`. Returns whether it has anything to send. */
static bool load(struct delivery *delivery, bool was_read)
{
    struct sender *sender = delivery->sender;
    const struct buffer *body = &sender->read.body;

    if (was_read)
        delivery->flat =
            packed_row_flatten(cursor_over(body->bytes, body->size),
                               sender->destination->protocol->style, &sender->tools->names);
    sender->loaded += delivery->record_size = body->size;
    if (delivery->flat && delivery->record.next.series < delivery->flat->series.count)
        return true;
    if (!delivery->flat)
        push_status_drop(sender->status, delivery->record.samples_left, DROP_DAMAGED);
    close_record(delivery);
    return false;
}

/* Also while no request can be made, so that what a full outbox has cost is known. */
static void skip_deleted(struct sender *sender, struct outbox_place start)
{
    if (sender->next.bytes >= start.bytes)
        return;
    push_status_drop(sender->status, start.samples - sender->next.samples, DROP_OUTBOX_FULL);
    sender->next = start;
    save_progress(sender);
}

static bool open_next_record(struct sender *sender, struct delivery *delivery)
{
    struct outbox *outbox = sender->tools->outbox;
    struct outbox_record *read = &sender->read;

    while (sender->next.bytes < outbox_extent(outbox).end.bytes) {
        struct outbox_place place = sender->next;
        bool was_read = outbox_read(outbox, place.bytes, read);

        sender->next = read->end;
        if (!was_read)
            push_status_drop(sender->status, read->end.samples - place.samples,
                             place.bytes < outbox_extent(outbox).start.bytes ? DROP_OUTBOX_FULL
                                                                             : DROP_DAMAGED);
        if (!was_read || read->is_void)
            continue;
        delivery->record = (struct open_record){
            .place = place.bytes, .samples_left = read->end.samples - read->start.samples};
        delivery->failures = 0;
        delivery->retry_time = 0;
        delivery->is_open = true;
        if (load(delivery, true))
            return true;
    }
    return false;
}

static size_t receive(char *bytes, size_t size, size_t count, void *context)
{
    struct buffer *answer = context;

    buffer_append(answer, bytes, MIN(size * count, ANSWER_LIMIT - answer->size));
    return size * count;
}

/* The request is done with, for better or worse. */
static void move_on(struct delivery *delivery)
{
    delivery->record.next = delivery->part.next;
    delivery->record.samples_left -= MIN(delivery->part.count, delivery->record.samples_left);
    delivery->body.size = delivery->entry_limit = 0;
    delivery->failures = 0;
    if (delivery->record.next.series == delivery->flat->series.count)
        close_record(delivery);
    save_progress(delivery->sender);
}

static bool make_body(struct delivery *delivery)
{
    struct sender *sender = delivery->sender;
    const struct push_protocol *protocol = sender->destination->protocol;

    if (!delivery->flat &&
        !load(delivery, outbox_read(sender->tools->outbox, delivery->record.place, &sender->read)))
        return false;
    delivery->part = (struct flat_part){.next = delivery->record.next, .limits = protocol->limits};
    delivery->part.limits.size = sender->size_limit;
    delivery->part.limits.samples = delivery->entry_limit ?: protocol->limits.samples;
    delivery->plain_size =
        protocol->encode(delivery->flat, &delivery->part, sender->tools->gzipper, &delivery->body);
    if (delivery->plain_size <= protocol->largest_request)
        return true;
    delivery->entry_limit = delivery->part.entries - 1; /* all but the last were within the limit */
    delivery->body.size = 0;
    if (!delivery->entry_limit) {
        push_status_drop(sender->status, delivery->part.count, DROP_TOO_LARGE);
        move_on(delivery);
    }
    return false;
}

static void start_request(struct delivery *delivery)
{
    struct sender *sender = delivery->sender;

    if (!delivery->body.size && !make_body(delivery))
        return;

    CURL *handle = delivery->handle =
        delivery->handle ?: destination_new_handle(sender->destination);

    curl_slist_free_all(delivery->headers);
    delivery->headers = destination_headers(sender->destination);
    delivery->answer.size = 0;
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, delivery->headers);
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)delivery->body.size);
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, delivery->body.bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &delivery->answer);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, delivery);
    if (curl_multi_add_handle(sender->tools->multi, handle) != CURLM_OK)
        must_have(NULL);
    delivery->started = clock_monotonic();
    delivery->is_running = true;
    sender->running++;
}

/*
 * An open record if one is due, and else a new one, so that a record which the server keeps putting
 * off holds up no other. Without either, `wake_time` is when one will be due.
 */
static struct delivery *choose(struct sender *sender, int64_t now, int64_t *wake_time)
{
    struct delivery *first = NULL, *unused = NULL;

    TABLE_EACH (delivery, sender->deliveries) {
        if (!delivery->is_open)
            unused = unused ?: delivery;
        else if (!delivery->is_running && (!first || delivery->retry_time < first->retry_time))
            first = delivery;
    }
    if (first && first->retry_time <= now)
        return first;
    if (unused && sender->loaded < LOADED_LIMIT && open_next_record(sender, unused))
        return unused;
    *wake_time = first ? first->retry_time : INT64_MAX;
    return NULL;
}

int64_t sender_run(struct sender *sender, bool may_start)
{
    struct outbox_extent extent = outbox_extent(sender->tools->outbox);
    int64_t now = clock_monotonic(),
            wake_time = now < sender->resume_time ? sender->resume_time : INT64_MAX;
    uint64_t waiting = 0;

    skip_deleted(sender, extent.start);
    for (struct delivery *delivery; may_start && now >= sender->resume_time &&
                                    sender->running < sender->window &&
                                    (delivery = choose(sender, now, &wake_time));)
        start_request(delivery);
    TABLE_EACH (delivery, sender->deliveries)
        waiting += delivery->is_open ? delivery->record.samples_left : 0;
    push_status_set_waiting(sender->status, waiting + extent.end.samples -
                                                MIN(sender->next.samples, extent.end.samples));
    return wake_time;
}

/* Doubling, with jitter so that collectors which a server has failed together come back apart. */
static int64_t delay_after(struct sender *sender, unsigned failures)
{
    int64_t longest = MIN(FIRST_DELAY << MIN(failures - 1, 16U), LONGEST_DELAY);

    return (int64_t)((double)longest * (0.5 + random_fraction(&sender->random) / 2));
}

static void put_off(struct delivery *delivery, enum push_outcome outcome)
{
    struct sender *sender = delivery->sender;
    unsigned weight = outcome == PUSH_MISCONFIGURED ? MISCONFIGURED_FAILURES : 1;
    int64_t now = clock_monotonic();
    curl_off_t asked = 0;

    curl_easy_getinfo(delivery->handle, CURLINFO_RETRY_AFTER, &asked);
    /* Requests that were under way together have failed for one reason. */
    if (delivery->started >= sender->failure_time) {
        sender->failure_time = now;
        sender->resume_time = now + delay_after(sender, sender->failures += weight);
    }
    sender->resume_time =
        MAX(sender->resume_time, now + MIN(MAX(asked, 0), RETRY_AFTER_LIMIT / SECOND) * SECOND);
    sender->window = 1;
    delivery->retry_time = now + delay_after(sender, ++delivery->failures);
    if (outcome == PUSH_MISCONFIGURED)
        destination_read_secret_again(sender->destination);
}

void sender_take_result(CURL *handle, CURLcode result)
{
    struct delivery *delivery;

    curl_easy_getinfo(handle, CURLINFO_PRIVATE, &delivery);

    struct sender *sender = delivery->sender;
    struct push_answer answer = {.body =
                                     cursor_over(delivery->answer.bytes, delivery->answer.size)};

    curl_multi_remove_handle(sender->tools->multi, handle);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &answer.status);
    curl_easy_getinfo(handle, CURLINFO_CONTENT_TYPE, &answer.content_type);
    delivery->is_running = false;
    sender->running--;

    /* A status is an answer, even if what followed it was lost. */
    enum push_outcome outcome =
        answer.status >= 200 ? push_judge(sender->destination->protocol, &answer) : PUSH_RETRY;

    if (outcome == PUSH_TOO_LARGE &&
        (delivery->part.entries == 1 || delivery->plain_size < SMALLEST_REQUEST))
        outcome = PUSH_REJECTED;
    push_status_count(sender->status, outcome, delivery->part.count, &answer, result);
    if (outcome == PUSH_RETRY || outcome == PUSH_MISCONFIGURED) {
        put_off(delivery, outcome);
        return;
    }
    sender->failures = 0;
    sender->window = MIN(sender->window + 1, (unsigned)PARALLEL_LIMIT);
    if (outcome != PUSH_TOO_LARGE) {
        move_on(delivery);
        return;
    }
    /* A part ends with the sample that passes the limit, which alone may be what is too large. */
    sender->size_limit = MIN(sender->size_limit, delivery->plain_size / 2);
    delivery->entry_limit = delivery->part.entries / 2;
    delivery->body.size = 0;
}

bool sender_is_busy(const struct sender *sender)
{
    return sender->running;
}

uint64_t sender_oldest_place(const struct sender *sender)
{
    uint64_t oldest = sender->next.bytes;

    TABLE_EACH (delivery, sender->deliveries)
        oldest = delivery->is_open ? MIN(oldest, delivery->record.place) : oldest;
    return oldest;
}
