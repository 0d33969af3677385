/* What the kernel did not deliver, or delivered malformed, is counted, and only once. */
#include "agent/perf/losses.h"
#include "agent/perf/ring_buffer.h"
#include "tests/unit/unit.h"

#include <sys/mman.h>
#include <unistd.h>

#define RING_SIZE (128 * KIB)

struct bare_sample {
    struct perf_event_header header;
    uint64_t task, time, event_id, chain_length;
};

static const struct bare_sample sound = {.header = {PERF_RECORD_SAMPLE, 0, sizeof(sound)}};

/* A sampler with no events, and a ring that the test writes in place of the kernel. */
struct fixture {
    struct perf_sampler perf;
    struct module_cache *modules;
    struct batcher_counts counts;
    struct sampler_plan plan;
    struct ring_state ring_state;
    struct ring *ring;
    struct perf_event_mmap_page *control;
};

static int set_up(void **state)
{
    static Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    struct fixture *self = *state = NEW(struct fixture);
    int file = memfd_create("ring", MFD_CLOEXEC);
    size_t size = getpagesize() + RING_SIZE;

    assert_int_equal(ftruncate(file, (off_t)size), 0);
    self->control = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    self->ring = ring_new(file, RING_SIZE, RECORD_FIELDS);
    self->modules = module_cache_new();
    self->plan.samples_kept = 1;
    self->perf.ring_states = &self->ring_state;
    self->perf.setting.plan = &self->plan;
    self->perf.setting.batcher = batcher_new(self->modules, &machine, 1, &self->counts);
    batcher_begin(self->perf.setting.batcher, 0);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *self = *state;

    batcher_free(self->perf.setting.batcher);
    module_cache_free(self->modules);
    ring_free(self->ring);
    munmap(self->control, getpagesize() + RING_SIZE);
    free(self);
    return 0;
}

static void write_samples(struct fixture *self, struct bare_sample sample, size_t count)
{
    for (; count > 0; count--, self->control->data_head += sizeof(sample))
        memcpy((char *)self->control + getpagesize() + self->control->data_head, &sample,
               sizeof(sample));
}

/* Returns how many samples were sound. */
static size_t drain(struct fixture *self)
{
    size_t count = 0;

    for (const struct perf_record *record; (record = ring_peek(self->ring)); ring_pop(self->ring))
        if (record->type == PERF_RECORD_SAMPLE)
            count++;
        else
            perf_sampler_take_record(&self->perf, 0, record);
    return count;
}

static void test_all_that_follows_a_malformed_header_counts_as_lost(void **state)
{
    static const uint16_t sizes[] = {0, 12, 4 * KIB};
    struct fixture *self = *state;

    TABLE_EACH (size, sizes) {
        self->counts.lost = 0;
        self->perf.has_lost_records = false;
        write_samples(self, sound, 3);
        write_samples(self, (struct bare_sample){.header = {PERF_RECORD_SAMPLE, 0, *size}}, 1);
        write_samples(self, sound, 6);
        assert_int_equal(drain(self), 3);
        assert_int_equal(self->counts.lost, 7);
        assert_true(self->perf.has_lost_records);
    }
}

static void test_a_move_out_of_the_ring_leaves_the_loss_to_be_counted(void **state)
{
    struct fixture *self = *state;

    write_samples(self, sound, 1000);
    write_samples(self, (struct bare_sample){0}, 5);
    ring_spill(self->ring, MIB);
    assert_int_equal(self->control->data_tail, 1000 * sizeof(sound));
    assert_int_equal(drain(self), 1000);
    assert_int_equal(self->counts.lost, 5);
}

static void test_the_ring_gets_room_while_the_reader_catches_up_on_the_reserve(void **state)
{
    struct fixture *self = *state;
    size_t third = RING_SIZE / 3 / sizeof(sound);

    write_samples(self, sound, third);
    ring_spill(self->ring, MIB);
    write_samples(self, sound, third);
    assert_non_null(ring_peek(self->ring));
    assert_int_equal(self->control->data_tail, self->control->data_head);
    assert_int_equal(drain(self), 2 * third);
}

static void test_a_sample_with_a_malformed_body_costs_only_itself(void **state)
{
    struct fixture *self = *state;

    write_samples(self, (struct bare_sample){sound.header, .chain_length = 9}, 1);
    write_samples(self, sound, 2);
    assert_int_equal(drain(self), 2);
    assert_int_equal(self->counts.lost, 1);
}

/* The last batch of hardware sampling asks twice. A pipe stands in for the PMU's event. */
static void test_asking_again_counts_no_loss_again(void **state)
{
    static const struct event_reading half_the_time = {.enabled = 2000, .running = 1000};
    struct fixture *self = *state;
    struct perf_sampler *perf = &self->perf;
    struct error error;
    int ends[2];

    perf->rings = ring_set_new(&perf->attr, (struct ring_size){SMALLEST_RING, KIB}, &error);
    if (!perf->rings)
        skip(); /* perf is closed to this user */
    perf->cpus = &(cpu_list){.items = &(int){0}, .count = 1};
    perf->hardware_samples = 100;
    assert_int_equal(pipe(ends), 0);
    ARRAY_PUSH(&perf->events, (struct open_event){.fd = ends[0], .is_hardware = true});
    losses_take_record(perf, 0, &(struct perf_record){PERF_RECORD_LOST, .lost = 7}, 1);
    for (int i = 0; i < 4; i++)
        assert_int_equal(write(ends[1], &half_the_time, sizeof(half_the_time)),
                         sizeof(half_the_time));
    close(ends[1]);
    for (int i = 0; i < 2; i++) {
        perf_sampler_count_losses(&perf->sampler, 2);
        assert_int_equal(self->counts.lost, 7 + 100);
    }
    close(ends[0]);
    ARRAY_RELEASE(&perf->events);
    ring_set_free(perf->rings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
        TEST(test_all_that_follows_a_malformed_header_counts_as_lost),
        TEST(test_a_move_out_of_the_ring_leaves_the_loss_to_be_counted),
        TEST(test_the_ring_gets_room_while_the_reader_catches_up_on_the_reserve),
        TEST(test_a_sample_with_a_malformed_body_costs_only_itself),
        TEST(test_asking_again_counts_no_loss_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
