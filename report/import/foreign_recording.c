/* A foreign profile as one run of the stream. Each batch is a segment, so none outgrows a limit. */
#include "report/import/foreign_profile.h"

#include "common/log.h"
#include "common/text.h"
#include "proto/batch_writer.h"
#include "proto/framing.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define KIND(name) VIRTPROF__KIND__KIND_##name
#define BATCH_LENGTH (10 * SECOND)
/* A batch ends at this much, and one stack may add as much again. */
#define NAME_BYTES_LIMIT (2 * MIB)
/* Each batch repeats the names that it needs, so a few samples could ask for any amount of them. */
#define REPEATED_BYTES_ALLOWANCE (64 * MIB)
#define REPEATED_BYTES_FACTOR 256 /* times the size of the profile's stacks and samples */

/* What the batch with that serial number calls a thing. */
struct batch_number {
    uint32_t serial, number;
};

struct foreign_writer {
    const struct foreign_profile *profile;
    struct buffer *out;
    struct codec *codec;
    struct batch_writer *batches;
    XXH128_hash_t run_id;

    Virtprof__Machine machine;
    Virtprof__Sampling sampling;
    Virtprof__SampleType types[SAMPLE_TYPE_LIMIT], *type_list[SAMPLE_TYPE_LIMIT];
    uint32_t sample_types[SAMPLE_TYPE_LIMIT]; /* by event; 0 for the main one, and for times */

    int64_t shift;       /* the run's monotonic clock less the file's */
    int64_t wall_offset; /* the wall clock less that one */
    int64_t start, end;  /* on the file's clock */

    uint64_t full_batches; /* those that ended for their names */

    /* The open batch. */
    uint32_t serial;
    int64_t batch_start;
    size_t name_bytes;
    struct batch_number *texts, *frames, *stacks, *threads;
    struct intern calls; /* a frame and its caller; numbered as the batch's stacks are */
};

static void foreign_writer_auto(struct foreign_writer *writer)
{
    codec_free(writer->codec);
    batch_writer_free(writer->batches);
    free(writer->texts);
    free(writer->frames);
    free(writer->stacks);
    free(writer->threads);
    intern_release(&writer->calls);
}

/* The same samples are the same run, so importing them again is harmless. */
static XXH128_hash_t run_id_of(const struct foreign_profile *profile)
{
    int64_t times[] = {profile->has_date ? profile->wall_offset : 0, profile->duration};
    const struct cursor parts[] = {
        cursor_over(times, sizeof(times)),
        cursor_over(profile->texts.keys.bytes, profile->texts.keys.size),
        cursor_over(profile->frames.keys.bytes, profile->frames.keys.size),
        cursor_over(profile->stacks.keys.bytes, profile->stacks.keys.size),
        cursor_over(profile->thread_keys.keys.bytes, profile->thread_keys.keys.size),
        cursor_over(profile->events.items, profile->events.count * sizeof(struct foreign_event)),
        cursor_over(profile->samples.items, profile->samples.count * sizeof(struct foreign_sample)),
    };
    XXH128_hash_t hashes[LENGTH(parts)];

    TABLE_EACH (part, parts)
        hashes[part - parts] = XXH3_128bits(part->bytes, part->size);
    return XXH3_128bits(hashes, sizeof(hashes));
}

static const struct foreign_event *main_event_of(const struct foreign_profile *profile)
{
    const struct foreign_event *main = NULL;

    ARRAY_EACH (event, &profile->events) {
        if (event->kind == KIND(USED))
            return event;
        if (event->kind == KIND(OTHER) &&
            (!main || event == profile->events.items + profile->default_event))
            main = event;
    }
    return main ?: profile->events.items;
}

static void describe(struct foreign_writer *writer)
{
    const struct foreign_profile *profile = writer->profile;
    const struct foreign_event *main = main_event_of(profile);
    Virtprof__Sampling *sampling = &writer->sampling;

    virtprof__machine__init(&writer->machine);
    writer->machine.hostname =
        profile->hostname ? (char *)foreign_text(profile, profile->hostname) : "imported";
    writer->machine.architecture = (char *)foreign_text(profile, profile->architecture);
    virtprof__sampling__init(sampling);
    sampling->sampler = (char *)profile->format;
    sampling->event = (char *)foreign_text(profile, main->name);
    sampling->unit =
        main->kind == KIND(OTHER) ? VIRTPROF__UNIT__UNIT_EVENTS : VIRTPROF__UNIT__UNIT_NANOSECONDS;
    sampling->period = main->period;
    sampling->user_only = main->user_only;
    sampling->is_imported = true;
    sampling->is_untimed = !profile->is_timed;
    sampling->other_types = writer->type_list;
    ARRAY_EACH (event, &profile->events) {
        sampling->sees_stolen |= event->kind == KIND(STOLEN);
        sampling->off_cpu |= event->kind == KIND(BLOCKED);
        if (event == main || event->kind != KIND(OTHER))
            continue;

        Virtprof__SampleType *type = &writer->types[sampling->n_other_types];

        virtprof__sample_type__init(type);
        type->event = (char *)foreign_text(profile, event->name);
        type->unit = VIRTPROF__UNIT__UNIT_EVENTS;
        type->period = event->period;
        writer->type_list[sampling->n_other_types++] = type;
        writer->sample_types[event - profile->events.items] = sampling->n_other_types;
    }
}

static int by_time(const void *one, const void *other)
{
    return COMPARE(((const struct foreign_sample *)one)->time,
                   ((const struct foreign_sample *)other)->time);
}

static void sort_samples(struct foreign_profile *profile)
{
    for (size_t i = 1; i < profile->samples.count; i++) {
        if (profile->samples.items[i].time < profile->samples.items[i - 1].time) {
            ARRAY_SORT(&profile->samples, by_time);
            return;
        }
    }
}

/*
 * Runs count a moment once if they share a guest, a boot and a PID. Two files that say nothing of
 * those must both count, so each gets a monotonic clock, and with that a boot, of its own.
 */
static bool set_clocks(struct foreign_writer *writer, struct error *error)
{
    const struct foreign_profile *profile = writer->profile;

    writer->end = profile->duration;
    if (profile->is_timed && profile->samples.count) {
        writer->start = profile->samples.items[0].time;
        writer->end = profile->samples.items[profile->samples.count - 1].time + MICROSECOND;
    }

    int64_t length = writer->end - writer->start;

    if ((uint64_t)length > BATCH_DURATION_LIMIT)
        return error_set(error, "its samples span over a year");

    int64_t wall_start =
        profile->has_date ? writer->start + profile->wall_offset : profile->written_at - length;
    int64_t monotonic_start = (int64_t)(writer->run_id.low64 % INT32_MAX) * SECOND;

    writer->shift = monotonic_start - writer->start;
    writer->wall_offset = MIN(MAX(wall_start, 1), BATCH_TIME_LIMIT - length) - monotonic_start;
    writer->batch_start = writer->start;
    return true;
}

static bool is_new_in_batch(const struct foreign_writer *writer, struct batch_number *known)
{
    bool is_new = known->serial != writer->serial;

    known->serial = writer->serial;
    return is_new;
}

static const char *use_text(struct foreign_writer *writer, uint32_t text)
{
    if (is_new_in_batch(writer, &writer->texts[text]))
        writer->name_bytes += intern_key_size(&writer->profile->texts, text);
    return text ? foreign_text(writer->profile, text) : NULL;
}

static uint32_t use_frame(struct foreign_writer *writer, uint32_t number)
{
    if (!is_new_in_batch(writer, &writer->frames[number]))
        return writer->frames[number].number;

    struct foreign_frame frame = foreign_frame(writer->profile, number);
    const char *digits = foreign_text(writer->profile, frame.build_id);
    uint8_t build_id[BUILD_ID_LIMIT];
    struct frame_description described = {
        .module_kind = frame.module_kind,
        .path = use_text(writer, frame.path),
        .build_id = build_id,
        .address = frame.address,
        .name = use_text(writer, frame.name),
        .kind = frame.kind,
        .file = use_text(writer, frame.file),
        .line = frame.line,
    };

    for (; digits[0] && digits[1] && described.build_id_size < BUILD_ID_LIMIT; digits += 2)
        build_id[described.build_id_size++] = strtoul((char[]){digits[0], digits[1], 0}, NULL, 16);
    return writer->frames[number].number =
               dictionary_add_frame(batch_writer_dictionary(writer->batches), &described);
}

static uint32_t use_stack(struct foreign_writer *writer, uint32_t number)
{
    if (!is_new_in_batch(writer, &writer->stacks[number]))
        return writer->stacks[number].number;

    const struct foreign_profile *profile = writer->profile;
    const uint32_t *frames = intern_key(&profile->stacks, number);
    size_t depth = intern_key_size(&profile->stacks, number) / sizeof(*frames);
    uint32_t stack = STACK_COMPLETE;
    bool is_new;

    if (depth && text_equal(foreign_text(profile, foreign_frame(profile, frames[depth - 1]).name),
                            "[truncated]")) {
        stack = STACK_TRUNCATED;
        depth--;
    }
    while (depth--) {
        uint32_t call[] = {use_frame(writer, frames[depth]), stack};

        stack = STACK_FIRST + intern_add(&writer->calls, call, sizeof(call), &is_new);
        if (is_new)
            dictionary_add_stack(batch_writer_dictionary(writer->batches), call[0], call[1]);
    }
    return writer->stacks[number].number = stack;
}

static uint32_t use_thread(struct foreign_writer *writer, uint32_t number)
{
    if (!is_new_in_batch(writer, &writer->threads[number]))
        return writer->threads[number].number;

    const struct foreign_thread *thread = &writer->profile->threads.items[number];
    struct thread_description described = {
        .pid = thread->pid,
        .tid = thread->tid,
        .process_name = use_text(writer, thread->process_name),
        .thread_name = use_text(writer, thread->name),
    };

    return writer->threads[number].number =
               dictionary_add_thread(batch_writer_dictionary(writer->batches), &described);
}

static bool write_message(struct foreign_writer *writer, Virtprof__Message *message,
                          struct error *error)
{
    message->run_id = (ProtobufCBinaryData){RUN_ID_SIZE, (uint8_t *)&writer->run_id};
    return frame_write(writer->codec, message, writer->out, error);
}

static bool close_batch(struct foreign_writer *writer, int64_t time, bool is_last,
                        struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = batch_writer_close(writer->batches, &writer->sampling, time + writer->shift,
                                       writer->wall_offset);
    message.batch->is_last = is_last;
    if (!writer->profile->is_timed)
        message.batch->duration_ns = writer->profile->duration;
    if (!write_message(writer, &message, error))
        return false;
    if (!batch_writer_next(writer->batches))
        batch_writer_start_segment(writer->batches);
    intern_release(&writer->calls);
    writer->serial++;
    writer->batch_start = time;
    writer->name_bytes = 0;
    return true;
}

static bool check_repeated_names(const struct foreign_writer *writer, struct error *error)
{
    const struct foreign_profile *profile = writer->profile;
    uint64_t size =
        profile->stacks.keys.size + profile->samples.count * sizeof(struct foreign_sample);
    uint64_t limit =
        profile->texts.keys.size + REPEATED_BYTES_ALLOWANCE + REPEATED_BYTES_FACTOR * size;

    return writer->full_batches * NAME_BYTES_LIMIT <= limit ||
           error_set(error,
                     "its stacks have too many long names: over %zu MiB in every few samples",
                     NAME_BYTES_LIMIT / MIB);
}

static bool make_room(struct foreign_writer *writer, int64_t time, struct error *error)
{
    if (time - writer->batch_start >= BATCH_LENGTH) {
        if (!close_batch(writer, writer->batch_start + BATCH_LENGTH, false, error))
            return false;
        /* One empty batch covers a pause of any length. */
        return time - writer->batch_start < BATCH_LENGTH || close_batch(writer, time, false, error);
    }
    if (!batch_writer_is_full(writer->batches, 0) && writer->name_bytes < NAME_BYTES_LIMIT)
        return true;
    writer->full_batches += writer->name_bytes >= NAME_BYTES_LIMIT;
    return check_repeated_names(writer, error) && close_batch(writer, time, false, error);
}

static bool write_sample(struct foreign_writer *writer, const struct foreign_sample *sample,
                         struct error *error)
{
    if (!make_room(writer, sample->time, error))
        return false;

    size_t name_bytes = writer->name_bytes;
    uint32_t sample_type = writer->sample_types[sample->event];
    struct sample_description described = {
        .kind = sample->kind == KIND(OTHER) && !sample_type ? KIND(USED) : sample->kind,
        .sample_type = sample_type,
        .cpu = sample->cpu,
        .time = sample->time + writer->shift,
        .weight = sample->weight,
        .count = sample->count,
    };

    described.thread = use_thread(writer, sample->thread);
    described.stack = use_stack(writer, sample->stack);
    described.attributes = use_text(writer, sample->attributes);
    batch_writer_add(writer->batches, &described);
    return writer->name_bytes - name_bytes <= NAME_BYTES_LIMIT ||
           error_set(error, "a stack has over %zu MiB of names", NAME_BYTES_LIMIT / MIB);
}

static bool write_run(struct foreign_writer *writer, struct error *error)
{
    const struct foreign_profile *profile = writer->profile;
    AUTO(progress) struct progress_line progress = {0};
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    frame_write_preamble(writer->out);
    batch_writer_begin(writer->batches, writer->start + writer->shift);
    batch_writer_lose(writer->batches, VIRTPROF__CAUSE__CAUSE_OTHER,
                      MIN(profile->lost, SAMPLE_WEIGHT_LIMIT));
    if (!profile->has_date)
        batch_writer_note(writer->batches, 0,
                          "the samples have no date, and are taken to end when they were saved");
    ARRAY_EACH (note, &profile->notes)
        batch_writer_note(writer->batches, 0, *note);
    for (size_t i = 0; i < profile->samples.count; i++) {
        if (!write_sample(writer, &profile->samples.items[i], error))
            return false;
        if (i % KIB == 0 && progress_is_due(&progress))
            log_status("converting %s: %zu%%", profile->name, 100 * i / profile->samples.count);
    }
    end.last_batch = writer->serial;
    message.body_case = VIRTPROF__MESSAGE__BODY_END;
    message.end = &end;
    return close_batch(writer, writer->end, true, error) && write_message(writer, &message, error);
}

bool foreign_write_recording(struct foreign_profile *profile, struct buffer *recording,
                             struct error *error)
{
    AUTO(foreign_writer)
    struct foreign_writer writer = {
        .profile = profile,
        .out = recording,
        .codec = codec_new(),
        .run_id = run_id_of(profile),
        .serial = 1,
        .texts = allocate(profile->texts.count, sizeof(struct batch_number)),
        .frames = allocate(profile->frames.count, sizeof(struct batch_number)),
        .stacks = allocate(profile->stacks.count, sizeof(struct batch_number)),
        .threads = allocate(profile->threads.count, sizeof(struct batch_number)),
    };

    sort_samples(profile);
    describe(&writer);
    writer.batches = batch_writer_new(&writer.machine, 1);
    return (set_clocks(&writer, error) && write_run(&writer, error)) ||
           error_prefix(error, "cannot read %s", profile->name);
}
