#include "host/collector/ingest.h"

#include "common/clock.h"
#include "common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define PEER_TEXT_LIMIT 256
#define FUTURE_LIMIT (5 * SECOND)
/* ClickHouse makes a part for each day in a commit, and refuses all once it has too many. */
#define PAST_LIMIT (30 * DAY)
#define MEMBER_LABEL_COUNT 3

static void set_text(char **field, const char *claimed)
{
    char shown[PEER_TEXT_LIMIT];

    text_escape(shown, sizeof(shown), claimed, strlen(claimed));
    free(*field);
    *field = text_copy(shown);
}

static void take_backlog_health(struct ingest *ingest, const Virtprof__BacklogHealth *sent)
{
    set_text(&ingest->backlog.disk_trouble, sent ? sent->disk_trouble : "");
    ingest->backlog.dropped_samples = sent ? sent->dropped_samples : 0;
}

struct ingest *ingest_new(const Virtprof__Message *hello, const struct guest_identity *identity,
                          struct commit_job *question)
{
    struct ingest *ingest = NEW(struct ingest);
    Virtprof__Peer *peer = &ingest->peer;

    ingest->id = hello->conversation;
    memcpy(ingest->run_id, hello->run_id.data, RUN_ID_SIZE);
    ingest->identity = *identity;
    ingest->agent_clock = hello->agent_clock_ns;

    virtprof__peer__init(peer);
    peer->name = ingest->identity.name;
    peer->identity = (char *)identity->basis;
    peer->connected_ns = peer->last_heard_ns = clock_wall();
    peer->allows_control = hello->hello->allows_control;
    peer->hostname = peer->platform = peer->agent_version = peer->sampler = peer->reason = NULL;
    set_text(&peer->hostname, hello->hello->hostname);
    set_text(&peer->platform, hello->hello->platform);
    set_text(&peer->agent_version, hello->hello->agent_version);
    virtprof__backlog_health__init(&ingest->backlog);
    ingest->backlog.disk_trouble = NULL;
    peer->backlog = &ingest->backlog;
    take_backlog_health(ingest, hello->backlog_health);

    *question = (struct commit_job){
        .guest = text_copy(identity->name),
        .first = hello->hello->first_batch,
        .last = hello->hello->last_batch,
    };
    memcpy(question->run_id, ingest->run_id, RUN_ID_SIZE);
    return ingest;
}

void ingest_free(struct ingest *ingest)
{
    if (!ingest)
        return;
    free(ingest->peer.hostname);
    free(ingest->peer.platform);
    free(ingest->peer.agent_version);
    free(ingest->peer.sampler);
    free(ingest->peer.reason);
    free(ingest->backlog.disk_trouble);
    segment_release(&ingest->segment);
    packed_segment_release(&ingest->packed);
    free(ingest);
}

static bool for_good(struct error *error)
{
    error->code = EKEYREJECTED;
    return false;
}

bool ingest_follow(struct ingest *ingest, const Virtprof__Message *message, struct error *error)
{
    if (message->sequence != ++ingest->last_sequence) {
        error_set(error, "messages were lost on the way");
        error->code = EILSEQ;
        return false;
    }
    if (!ingest->is_greeted || memcmp(message->run_id.data, ingest->run_id, RUN_ID_SIZE) != 0)
        return error_set(error, "a message came before the greeting, or for another run");
    ingest->agent_clock = message->agent_clock_ns;
    ingest->peer.last_heard_ns = clock_wall();
    take_backlog_health(ingest, message->backlog_health);
    return true;
}

struct member_labels {
    Virtprof__Label added[MEMBER_LABEL_COUNT], *list[LABEL_LIMIT];
};

/* The collector's labels come first, and take the place of the agent's with the same keys. */
static void label_member(const char *group, Virtprof__Machine *machine, struct member_labels *room)
{
    const char *pairs[MEMBER_LABEL_COUNT][2] = {
        {"group", group},
        {"architecture", machine->architecture},
        {"instance-type", machine->instance_type},
    };
    size_t added = 0;

    TABLE_EACH (pair, pairs) {
        if (!*(*pair)[1])
            continue;
        room->list[added] = &room->added[added];
        virtprof__label__init(room->list[added]);
        room->list[added]->key = (char *)(*pair)[0];
        room->list[added++]->value = (char *)(*pair)[1];
    }

    size_t count = added;

    for (size_t i = 0; i < machine->n_labels && count < LABEL_LIMIT; i++) {
        size_t same = 0;

        while (same < added && !text_equal(room->added[same].key, machine->labels[i]->key))
            same++;
        if (same == added)
            room->list[count++] = machine->labels[i];
    }
    machine->labels = room->list;
    machine->n_labels = count;
}

static bool take_dictionary(struct ingest *ingest, const Virtprof__Batch *sent, struct error *error)
{
    Virtprof__Batch batch = *sent;
    Virtprof__Machine machine;
    struct member_labels room;

    if (batch.machine && ingest->identity.token.is_group) {
        machine = *batch.machine;
        label_member(ingest->identity.token.name, &machine, &room);
        batch.machine = &machine;
    }
    packed_segment_unpack(&ingest->packed, &ingest->segment, &batch);
    return segment_take(&ingest->segment, &batch, error);
}

/* The agent works out the time from this collector's clock, and is believed within limits. */
static int64_t host_time_of(const Virtprof__Message *message)
{
    int64_t now = clock_wall(), latest = now - (int64_t)message->batch->duration_ns;

    return message->host_start_ns > now - PAST_LIMIT &&
                   message->host_start_ns <= latest + FUTURE_LIMIT
               ? message->host_start_ns
               : latest;
}

static void describe_batch(Virtprof__Peer *peer, const Virtprof__Batch *batch)
{
    set_text(&peer->sampler, batch->sampling->sampler);
    set_text(&peer->reason, batch->sampling->reason);
    peer->samples += batch_sample_count(batch);
    peer->interval_ns = batch->next_duration_ns;
    for (size_t i = 0; i < batch->n_losses; i++)
        peer->lost_samples += batch->losses[i]->count;
}

bool ingest_take_batch(struct ingest *ingest, const Virtprof__Message *message, const char *host,
                       struct row **row, struct error *error)
{
    Virtprof__Batch *batch = message->batch;

    if (batch->number <= ingest->last_batch || ingest->has_end) {
        error_set(error, "batch %" PRIu64 " is out of order", batch->number);
        return for_good(error);
    }
    if (!take_dictionary(ingest, batch, error))
        return for_good(error);
    if (batch->host_clocks || text_equal(batch->sampling->sampler, HOST_SAMPLER)) {
        error_set(error, "batch %" PRIu64 " claims to be the host's own", batch->number);
        return for_good(error);
    }
    if (batch->duration_ns > (uint64_t)PAST_LIMIT) {
        error_set(error, "batch %" PRIu64 " lasts over %d days", batch->number,
                  (int)(PAST_LIMIT / DAY));
        return for_good(error);
    }
    ingest->last_batch = batch->number;
    if (message->dictionary_only)
        return true;

    struct row_origin origin = {
        .guest = ingest->identity.name,
        .run_id = ingest->run_id,
        .host_time = host_time_of(message),
        .fingerprint = message->fingerprint,
        .host = host,
    };

    *row = row_new(&ingest->segment, batch, &origin, error);
    if (!*row)
        return for_good(error);
    ingest->uncommitted++;
    describe_batch(&ingest->peer, batch);
    return true;
}

bool ingest_take_result(struct ingest *ingest, const struct commit_job *result, struct error *error)
{
    if (result->guest) {
        ingest->is_greeted = true;
        ingest->epoch = result->epoch;
        return true;
    }
    if (result->outcome == ROW_CLASHED)
        return error_set(error, "another copy of this agent has stored batch %" PRIu64,
                         result->number);
    ingest->last_committed = result->number;
    ingest->uncommitted--;
    return true;
}

size_t ingest_memory(const struct ingest *ingest)
{
    return segment_memory(&ingest->segment) + packed_segment_memory(&ingest->packed);
}

bool ingest_is_done(const struct ingest *ingest)
{
    return ingest->has_end && !ingest->uncommitted;
}
