#include "host/store/merged_header.h"

#include "common/clock.h"
#include "common/intern.h"
#include "common/text.h"
#include "host/store/merged_samples.h"
#include "report/profile/batch_clocks.h"
#include "report/profile/cpu_time.h"

#include <math.h>

#define CLAIM_LIMIT 256

struct time_key {
    uint64_t process; /* the profile's number; once finished, a thinned_process_key() */
    const char *name;
    uint32_t of_children, was_unattached;
};

struct merged_time {
    struct counted_time counted;
    double lost;
};

/* Starts as all zeros. */
struct time_table {
    struct intern keys;
    ARRAY(struct merged_time) times;
};

struct merged_neighbour {
    struct neighbour busiest; /* of its entries */
    uint64_t ran;
};

struct merged_note {
    int64_t time;
    uint64_t repeats;
};

struct merged_header {
    struct buffer likeness; /* packed details, with only what all the batches have in common */
    struct batch_header first;
    Virtprof__Batch last; /* only its plain fields can be read */
    int64_t sampled_duration;
    uint64_t left_out, losses[LOSS_CAUSES];
    struct clocks clocks;
    bool has_cpu_times, hides_steal;

    struct time_table times;
    struct intern neighbour_names, note_texts;
    ARRAY(struct merged_neighbour) neighbours;
    ARRAY(struct merged_note) notes;
};

static void time_table_auto(struct time_table *table)
{
    intern_release(&table->keys);
    ARRAY_RELEASE(&table->times);
}

static struct buffer likeness_of(const Virtprof__RowDetails *given)
{
    Virtprof__RowDetails details = VIRTPROF__ROW_DETAILS__INIT;
    Virtprof__Batch batch = VIRTPROF__BATCH__INIT;
    Virtprof__HostClocks host_clocks = VIRTPROF__HOST_CLOCKS__INIT;
    struct buffer packed = {0};

    batch.machine = given->batch->machine;
    batch.sampling = given->batch->sampling;
    batch.host_clocks = given->batch->host_clocks ? &host_clocks : NULL;
    details.batch = &batch;
    details.host = given->host;
    details_append(&packed, &details);
    return packed;
}

struct merged_header *merged_header_new(const Virtprof__RowDetails *first)
{
    struct merged_header *merged = NEW(struct merged_header);

    merged->likeness = likeness_of(first);
    return merged;
}

void merged_header_free(struct merged_header *merged)
{
    if (!merged)
        return;
    buffer_release(&merged->likeness);
    time_table_auto(&merged->times);
    intern_release(&merged->neighbour_names);
    intern_release(&merged->note_texts);
    ARRAY_RELEASE(&merged->neighbours);
    ARRAY_RELEASE(&merged->notes);
    free(merged);
}

size_t merged_header_memory(const struct merged_header *merged)
{
    return sizeof(*merged) + merged->likeness.capacity + intern_memory(&merged->note_texts) +
           2 * (intern_memory(&merged->times.keys) + intern_memory(&merged->neighbour_names));
}

bool merged_header_takes(const struct merged_header *merged, const Virtprof__RowDetails *details)
{
    const Virtprof__CpuTimes *times = details->batch->cpu_times;
    AUTO(buffer) struct buffer likeness = likeness_of(details);

    return !details->batch->sampling->is_untimed && merged->notes.count < NOTE_LIMIT &&
           !(times && merged->has_cpu_times && times->hides_steal != merged->hides_steal) &&
           likeness.size == merged->likeness.size &&
           memcmp(likeness.bytes, merged->likeness.bytes, likeness.size) == 0;
}

static void add_time(struct time_table *table, struct time_key key, struct counted_time more,
                     double lost)
{
    uint32_t number = intern_add(&table->keys, &key, sizeof(key), NULL);

    if (number == table->times.count)
        ARRAY_PUSH(&table->times, (struct merged_time){0});

    struct counted_time *sum = &table->times.items[number].counted;

    table->times.items[number].lost += lost;
    sum->all += more.all;
    sum->system += more.system;
    sum->sampled += more.sampled;
    sum->ended_threads += more.ended_threads;
}

static void add_cpu_times(struct merged_header *merged, struct profile *profile,
                          const struct batch_header *header, const Virtprof__Batch *batch)
{
    double lost_share = cpu_time_lost_share(batch);

    merged->has_cpu_times = true;
    merged->hides_steal = batch->cpu_times->hides_steal;
    for (size_t i = 0; i < batch->cpu_times->n_processes; i++) {
        const Virtprof__ProcessTime *time = batch->cpu_times->processes[i];
        uint32_t process = cpu_time_process(profile, header->guest, time);
        struct counted_time counted = cpu_time_count(profile, header, batch, time);

        add_time(&merged->times,
                 (struct time_key){process, profile->processes.items[process].name,
                                   time->of_children, time->was_unattached},
                 counted, counted.all * lost_share);
    }
}

/* A neighbour can have taken no more than the guest lost at the time, however long it ran. */
static void add_reading(struct merged_header *merged, const struct clock_reading *reading)
{
    clocks_add(&merged->clocks, &reading->clocks, 1);
    for (size_t i = 0; i < reading->neighbour_count; i++) {
        const struct neighbour *neighbour = &reading->neighbours[i];
        uintptr_t key[] = {(uintptr_t)neighbour->name, neighbour->is_domain};
        uint32_t number = intern_add(&merged->neighbour_names, key, sizeof(key), NULL);

        if (number == merged->neighbours.count)
            ARRAY_PUSH(&merged->neighbours, (struct merged_neighbour){*neighbour, 0});

        struct merged_neighbour *known = &merged->neighbours.items[number];

        known->ran += MIN(neighbour->ran, reading->clocks.by[STEAL_SOURCE_HOST].lost);
        if (neighbour->ran > known->busiest.ran)
            known->busiest = *neighbour;
    }
}

static void add_note(struct merged_header *merged, int64_t start, const Virtprof__Note *note)
{
    uint32_t number = intern_add_text(&merged->note_texts, note->text);

    if (number < merged->notes.count)
        merged->notes.items[number].repeats++;
    else
        ARRAY_PUSH(&merged->notes,
                   (struct merged_note){start + (int64_t)note->time_us * MICROSECOND, 0});
}

void merged_header_add(struct merged_header *merged, struct profile *profile,
                       const struct batch_header *header, const Virtprof__RowDetails *details,
                       uint64_t left_out)
{
    const Virtprof__Batch *batch = details->batch;

    if (!merged->first.number)
        merged->first = *header;
    merged->last = *batch;
    merged->sampled_duration += header->duration;
    merged->left_out += left_out;
    if (header->reading != NO_READING)
        add_reading(merged, &profile->readings.items[header->reading]);
    if (batch->cpu_times)
        add_cpu_times(merged, profile, header, batch);
    for (size_t i = 0; i < batch->n_losses; i++) {
        unsigned cause = batch->losses[i]->cause;

        merged->losses[cause < LOSS_CAUSES ? cause : LOSS_OTHER] += batch->losses[i]->count;
    }
    for (size_t i = 0; i < batch->n_notes; i++)
        add_note(merged, header->start, batch->notes[i]);
}

/* Whatever these are put in owns them, as it does what was unpacked. */
static void *new_message(const ProtobufCMessageDescriptor *descriptor)
{
    void *message = allocate(1, descriptor->sizeof_message);

    protobuf_c_message_init(descriptor, message);
    return message;
}

#define NEW_MESSAGE(name) new_message(&virtprof__##name##__descriptor)
#define NEW_LIST(count) allocate(count, sizeof(void *))

static uint64_t whole(double value)
{
    return (uint64_t)MIN(round(value), 1e18);
}

static Virtprof__CpuTimes *finish_cpu_times(const struct merged_header *merged,
                                            const struct map *process_keys, double **lost_shares)
{
    Virtprof__CpuTimes *times = NEW_MESSAGE(cpu_times);
    AUTO(time_table) struct time_table thinned = {0};

    for (uint32_t i = 0; i < merged->times.keys.count; i++) {
        struct time_key key = *(const struct time_key *)intern_key(&merged->times.keys, i);

        key.process = thinned_process_key(process_keys, key.process);
        add_time(&thinned, key, merged->times.times.items[i].counted,
                 merged->times.times.items[i].lost);
    }
    times->hides_steal = merged->hides_steal;
    times->processes = NEW_LIST(thinned.times.count);
    *lost_shares = allocate(thinned.times.count, sizeof(double));
    ARRAY_EACH (sum, &thinned.times) {
        const struct counted_time *time = &sum->counted;
        const struct time_key *key = intern_key(&thinned.keys, times->n_processes);
        Virtprof__ProcessTime *sent = NEW_MESSAGE(process_time);

        sent->process_start = key->process;
        sent->name = (ProtobufCBinaryData){strlen(key->name), (uint8_t *)text_copy(key->name)};
        sent->system_us = whole(time->system / MICROSECOND);
        sent->user_us = whole(time->all / MICROSECOND) - sent->system_us;
        sent->sampled_us = whole(time->sampled / MICROSECOND);
        sent->ended_threads = MIN(whole(time->ended_threads), UINT32_MAX);
        sent->of_children = key->of_children;
        sent->was_unattached = key->was_unattached;
        (*lost_shares)[times->n_processes] = time->all ? sum->lost / time->all : 0;
        times->processes[times->n_processes++] = sent;
    }
    return times;
}

/* As if the guest had one CPU. */
static Virtprof__GuestClocks *finish_guest_clocks(const struct clocks *clocks)
{
    Virtprof__GuestClocks *sent = NEW_MESSAGE(guest_clocks);

    sent->busy_ns = duplicate(&clocks->by[STEAL_SOURCE_GUEST_CLOCK].ran, sizeof(uint64_t));
    sent->steal_ns = duplicate(&clocks->by[STEAL_SOURCE_GUEST_CLOCK].lost, sizeof(uint64_t));
    sent->n_busy_ns = sent->n_steal_ns = 1;
    sent->knows_waiting = clocks->knows_waiting;
    sent->waiting_ns = clocks->waiting;
    sent->throttled_ns = clocks->throttled;
    return sent;
}

static int by_time_taken(const void *one, const void *other)
{
    const struct merged_neighbour *a = one, *b = other;

    return COMPARE(b->ran, a->ran) ?: strcmp(a->busiest.name, b->busiest.name);
}

static void finish_host_clocks(struct merged_header *merged, Virtprof__HostClocks *clocks)
{
    clocks->run_ns = merged->clocks.by[STEAL_SOURCE_HOST].ran;
    clocks->delay_ns = merged->clocks.by[STEAL_SOURCE_HOST].lost;
    clocks->throttled_ns = merged->clocks.over_quota;
    clocks->n_neighbours = MIN(merged->neighbours.count, NEIGHBOUR_LIMIT);
    clocks->neighbours = NEW_LIST(clocks->n_neighbours);
    ARRAY_SORT(&merged->neighbours, by_time_taken);
    for (size_t i = 0; i < clocks->n_neighbours; i++) {
        const struct neighbour *busiest = &merged->neighbours.items[i].busiest;
        Virtprof__Neighbour *sent = clocks->neighbours[i] = NEW_MESSAGE(neighbour);

        sent->name = text_copy(busiest->name);
        sent->is_domain = busiest->is_domain;
        sent->run_ns = merged->neighbours.items[i].ran;
        sent->cpus = duplicate(busiest->cpus, busiest->cpu_count * sizeof(*busiest->cpus));
        sent->n_cpus = busiest->cpu_count;
    }
}

static void finish_losses(const struct merged_header *merged, Virtprof__Batch *batch)
{
    batch->losses = NEW_LIST(LOSS_CAUSES);
    for (unsigned cause = 0; cause < LOSS_CAUSES; cause++) {
        if (!merged->losses[cause])
            continue;

        Virtprof__Loss *loss = batch->losses[batch->n_losses++] = NEW_MESSAGE(loss);

        loss->cause = cause;
        loss->count = merged->losses[cause];
    }
}

static void finish_notes(const struct merged_header *merged, Virtprof__Batch *batch,
                         Virtprof__Thinned *thinned)
{
    batch->n_notes = thinned->n_note_repeats = merged->notes.count;
    batch->notes = NEW_LIST(batch->n_notes);
    thinned->note_repeats = allocate(batch->n_notes, sizeof(*thinned->note_repeats));
    for (size_t i = 0; i < batch->n_notes; i++) {
        Virtprof__Note *note = batch->notes[i] = NEW_MESSAGE(note);

        note->time_us = MAX(merged->notes.items[i].time - merged->first.start, 0) / MICROSECOND;
        note->text = text_copy(intern_key(&merged->note_texts, i));
        thinned->note_repeats[i] = merged->notes.items[i].repeats;
    }
}

static void finish_claims(const struct merged_header *merged, struct profile *profile,
                          Virtprof__Thinned *thinned)
{
    int64_t start = merged->first.monotonic_start;
    int64_t length = merged->last.start_monotonic_ns - start + (int64_t)merged->last.duration_ns;
    /* A guest may give any time for that clock. */
    int64_t end = start + MIN(MAX(length, 0), (int64_t)BATCH_DURATION_LIMIT);
    AUTO(array) claim_list claims = overlap_claims(profile, merged->first.run_id, start, end);

    thinned->n_claims = MIN(claims.count, CLAIM_LIMIT);
    thinned->claims = NEW_LIST(thinned->n_claims);
    for (size_t i = 0; i < thinned->n_claims; i++) {
        const struct overlap_claim *claim = &claims.items[i];
        Virtprof__Claim *sent = thinned->claims[i] = NEW_MESSAGE(claim);

        sent->measure = claim->measure;
        sent->counted_event = text_copy(claim->counted_event ?: "");
        sent->pid = claim->pid;
        sent->process_start = claim->process_start;
        sent->offset_ns = claim->start - start;
        sent->duration_ns = claim->end - claim->start;
    }
}

void merged_header_finish(struct merged_header *merged, struct profile *profile,
                          const struct map *process_keys, struct row *row)
{
    AUTO(details)
    Virtprof__RowDetails *details = must_have(
        virtprof__row_details__unpack(NULL, merged->likeness.size, merged->likeness.bytes));
    Virtprof__Batch *batch = details->batch;
    Virtprof__Thinned *thinned = details->thinned = NEW_MESSAGE(thinned);

    batch->number = row->number;
    batch->start_wall_ns = merged->first.wall_start;
    batch->start_monotonic_ns = merged->first.monotonic_start;
    batch->duration_ns = row->duration;
    batch->next_duration_ns = merged->last.next_duration_ns;
    batch->is_last = merged->last.is_last;
    batch->ends_command = merged->last.ends_command;
    if (merged->has_cpu_times) {
        batch->cpu_times = finish_cpu_times(merged, process_keys, &thinned->lost_shares);
        thinned->n_lost_shares = batch->cpu_times->n_processes;
    }
    if (batch->host_clocks)
        finish_host_clocks(merged, batch->host_clocks);
    else
        batch->guest_clocks = finish_guest_clocks(&merged->clocks);
    finish_losses(merged, batch);
    finish_notes(merged, batch, thinned);
    finish_claims(merged, profile, thinned);

    details->used_weight = merged->clocks.by[STEAL_SOURCE_TICKS].ran;
    details->stolen_weight = merged->clocks.by[STEAL_SOURCE_TICKS].lost;
    details->stolen_samples = merged->clocks.stolen_samples;
    thinned->batch_count = row_thinned_count(row);
    thinned->sampled_ns = merged->sampled_duration;
    thinned->samples_left_out = merged->left_out;
    details_append(&row->details, details);
}
