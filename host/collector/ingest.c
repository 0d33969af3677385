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

static void take_backlog_health(struct intake *intake, const Virtprof__BacklogHealth *sent)
{
    set_text(&intake->backlog.disk_trouble, sent ? sent->disk_trouble : "");
    intake->backlog.dropped_samples = sent ? sent->dropped_samples : 0;
}

struct intake *intake_new(const Virtprof__Message *hello, const struct guest_identity *identity,
                          struct job *question)
{
    struct intake *intake = NEW(struct intake);
    Virtprof__Peer *peer = &intake->peer;

    intake->id = hello->conversation;
    memcpy(intake->run_id, hello->run_id.data, RUN_ID_SIZE);
    intake->identity = *identity;
    intake->agent_clock = hello->agent_clock_ns;

    virtprof__peer__init(peer);
    peer->name = intake->identity.name;
    peer->identity = (char *)identity->basis;
    peer->connected_ns = peer->last_heard_ns = clock_wall();
    peer->allows_control = hello->hello->allows_control;
    peer->hostname = peer->platform = peer->agent_version = peer->sampler = peer->reason = NULL;
    set_text(&peer->hostname, hello->hello->hostname);
    set_text(&peer->platform, hello->hello->platform);
    set_text(&peer->agent_version, hello->hello->agent_version);
    virtprof__backlog_health__init(&intake->backlog);
    intake->backlog.disk_trouble = NULL;
    peer->backlog = &intake->backlog;
    take_backlog_health(intake, hello->backlog_health);

    *question = (struct job){
        .guest = text_copy(identity->name),
        .first = hello->hello->first_batch,
        .last = hello->hello->last_batch,
    };
    memcpy(question->run_id, intake->run_id, RUN_ID_SIZE);
    return intake;
}

void intake_free(struct intake *intake)
{
    if (!intake)
        return;
    free(intake->peer.hostname);
    free(intake->peer.platform);
    free(intake->peer.agent_version);
    free(intake->peer.sampler);
    free(intake->peer.reason);
    free(intake->backlog.disk_trouble);
    segment_release(&intake->segment);
    shelf_release(&intake->shelf);
    free(intake);
}

static bool for_good(struct error *error)
{
    error->code = EKEYREJECTED;
    return false;
}

bool intake_follow(struct intake *intake, const Virtprof__Message *message, struct error *error)
{
    if (message->sequence != ++intake->last_sequence) {
        error_set(error, "messages were lost on the way");
        error->code = EILSEQ;
        return false;
    }
    if (!intake->is_greeted || memcmp(message->run_id.data, intake->run_id, RUN_ID_SIZE) != 0)
        return error_set(error, "a message came before the greeting, or for another run");
    intake->agent_clock = message->agent_clock_ns;
    intake->peer.last_heard_ns = clock_wall();
    take_backlog_health(intake, message->backlog_health);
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

static bool take_dictionary(struct intake *intake, const Virtprof__Batch *sent, struct error *error)
{
    Virtprof__Batch batch = *sent;
    Virtprof__Machine machine;
    struct member_labels room;

    if (batch.machine && intake->identity.token.is_group) {
        machine = *batch.machine;
        label_member(intake->identity.token.name, &machine, &room);
        batch.machine = &machine;
    }
    shelf_restore(&intake->shelf, &intake->segment, &batch);
    return segment_take(&intake->segment, &batch, error);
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
    for (size_t i = 0; i < batch->n_losses; i++)
        peer->lost_samples += batch->losses[i]->count;
}

bool intake_take_batch(struct intake *intake, const Virtprof__Message *message, const char *host,
                       struct row **row, struct error *error)
{
    Virtprof__Batch *batch = message->batch;

    if (batch->number <= intake->last_batch || intake->has_end) {
        error_set(error, "batch %" PRIu64 " is out of order", batch->number);
        return for_good(error);
    }
    if (!take_dictionary(intake, batch, error))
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
    intake->last_batch = batch->number;
    if (message->dictionary_only)
        return true;

    struct row_origin origin = {
        .guest = intake->identity.name,
        .run_id = intake->run_id,
        .host_time = host_time_of(message),
        .fingerprint = message->fingerprint,
        .host = host,
    };

    *row = row_new(&intake->segment, batch, &origin, error);
    if (!*row)
        return for_good(error);
    intake->uncommitted++;
    describe_batch(&intake->peer, batch);
    return true;
}

bool intake_take_result(struct intake *intake, const struct job *result, struct error *error)
{
    if (result->guest) {
        intake->is_greeted = true;
        intake->epoch = result->epoch;
        return true;
    }
    if (result->outcome == ROW_CLASHED)
        return error_set(error, "another copy of this agent has stored batch %" PRIu64,
                         result->number);
    intake->last_committed = result->number;
    intake->uncommitted--;
    return true;
}

size_t intake_memory(const struct intake *intake)
{
    return segment_memory(&intake->segment) + shelf_memory(&intake->shelf);
}

bool intake_is_done(const struct intake *intake)
{
    return intake->has_end && !intake->uncommitted;
}
