/* Every cut and every flipped bit of a small recording, read into a profile. */
#include "tests/unit/unit.h"

#include "common/clock.h"
#include "common/text.h"
#include "proto/framing.h"
#include "report/profile/recording_loader.h"

#include <sys/mman.h>
#include <unistd.h>

#define BATCHES 4
#define SEGMENT_LENGTH 2

struct recording {
    struct buffer bytes;
    size_t batch_ends[BATCHES];
};

struct outcome {
    bool was_read, has_warning;
    uint64_t samples;
};

static void append_message(struct recording *recording, Virtprof__Message *message)
{
    static uint8_t run_id[RUN_ID_SIZE] = {7};
    AUTO(codec) struct codec *codec = codec_new();
    struct error error;

    message->run_id = (ProtobufCBinaryData){sizeof(run_id), run_id};
    assert_true(frame_write(codec, message, &recording->bytes, &error));
}

/* Batch N has 2^N samples, so a count of samples tells which batches were read. */
static void append_batch(struct recording *recording, unsigned index)
{
    static uint64_t steps[1 << BATCHES];
    static uint32_t zeros[1 << BATCHES];
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Batch batch = VIRTPROF__BATCH__INIT;
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    Virtprof__Dictionary dictionary = VIRTPROF__DICTIONARY__INIT;
    Virtprof__Thread thread = VIRTPROF__THREAD__INIT, *threads = &thread;
    Virtprof__Track track = VIRTPROF__TRACK__INIT, *tracks = &track;

    sampling.period = MILLISECOND;
    dictionary.threads = &threads;
    dictionary.n_threads = 1;
    track.time_steps_us = steps;
    track.threads = track.stacks = zeros;
    track.n_time_steps_us = track.n_threads = track.n_stacks = 1 << index;
    batch.number = 1 + index;
    batch.segment_start = batch.number - index % SEGMENT_LENGTH;
    batch.machine = &machine;
    batch.sampling = &sampling;
    batch.dictionary = &dictionary;
    batch.start_wall_ns = DAY + index * SECOND;
    batch.duration_ns = SECOND;
    batch.tracks = &tracks;
    batch.n_tracks = 1;
    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = &batch;
    append_message(recording, &message);
    recording->batch_ends[index] = recording->bytes.size;
}

static struct recording make_recording(void)
{
    struct recording recording = {0};
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    frame_write_preamble(&recording.bytes);
    for (unsigned i = 0; i < BATCHES; i++)
        append_batch(&recording, i);
    end.last_batch = BATCHES;
    message.body_case = VIRTPROF__MESSAGE__BODY_END;
    message.end = &end;
    append_message(&recording, &message);
    return recording;
}

static struct outcome read_bytes(const uint8_t *bytes, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("recording", MFD_CLOEXEC);
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", fd);
    AUTO(profile) struct profile *profile = profile_new(NULL, TIME_STEP_NONE);
    struct error error;

    assert_int_equal(write(fd, bytes, size), size);
    if (!profile_read_recordings(profile, &(struct recording_source){.path = path}, 1, &error))
        return (struct outcome){.was_read = false};
    profile_finish(profile);
    return (struct outcome){true, profile->notes.count > 0, profile->totals[SAMPLE_USED].count};
}

static void
test_a_recording_cut_at_any_byte_gives_its_whole_batches_and_a_warning(UNUSED void **state)
{
    struct recording recording = make_recording();

    for (size_t size = 0; size <= recording.bytes.size; size++) {
        struct outcome outcome = read_bytes(recording.bytes.bytes, size);
        uint64_t expected = 0;

        for (unsigned i = 0; i < BATCHES; i++)
            expected += recording.batch_ends[i] <= size ? 1 << i : 0;
        assert_true(outcome.was_read || size < PREAMBLE_SIZE);
        assert_int_equal(outcome.samples, expected);
        assert_int_equal(outcome.has_warning || !outcome.was_read, size < recording.bytes.size);
    }
    buffer_release(&recording.bytes);
}

/* A batch needs the earlier ones of its segment, and nothing else. */
static uint64_t samples_without_byte(const struct recording *recording, size_t at)
{
    uint64_t samples = (1 << BATCHES) - 1;
    unsigned hit = 0;

    while (hit < BATCHES && recording->batch_ends[hit] <= at)
        hit++;
    for (unsigned i = hit;
         at >= PREAMBLE_SIZE && i < BATCHES && i / SEGMENT_LENGTH == hit / SEGMENT_LENGTH; i++)
        samples -= 1 << i;
    return samples;
}

static void test_a_flipped_bit_is_always_noticed_and_costs_only_its_segment(UNUSED void **state)
{
    struct recording recording = make_recording();

    for (size_t bit = 0; bit < 8 * recording.bytes.size; bit++) {
        recording.bytes.bytes[bit / 8] ^= 1 << bit % 8;

        struct outcome outcome = read_bytes(recording.bytes.bytes, recording.bytes.size);

        recording.bytes.bytes[bit / 8] ^= 1 << bit % 8;
        assert_true(outcome.was_read);
        assert_true(outcome.has_warning);
        assert_int_equal(outcome.samples, samples_without_byte(&recording, bit / 8));
    }
    buffer_release(&recording.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_recording_cut_at_any_byte_gives_its_whole_batches_and_a_warning),
        cmocka_unit_test(test_a_flipped_bit_is_always_noticed_and_costs_only_its_segment),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
