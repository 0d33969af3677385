/* The parts of the link that need no sockets. tests/e2e/test_stream.py has the whole. */
#include "agent/uplink/backlog.h"
#include "common/clock.h"
#include "host/collector/auth.h"
#include "proto/segment.h"
#include "tests/unit/unit.h"

#define SEGMENT_BATCHES 3
#define BATCH_SAMPLES 10
#define INTERVAL (10 * SECOND)
#define HOST_TIME (INT64_C(1740839400) * SECOND)

static struct backlog *new_backlog(size_t limit)
{
    struct error error;

    return must_have(backlog_new(limit, &error));
}

/* Batch 1 begins when the monotonic clock reads INTERVAL. */
static void add_batches(struct backlog *backlog, uint64_t first, uint64_t last)
{
    Virtprof__Track track = VIRTPROF__TRACK__INIT, *tracks = &track;
    Virtprof__Batch batch = VIRTPROF__BATCH__INIT;
    uint32_t stacks[BATCH_SAMPLES] = {0};
    struct error error;

    track.stacks = stacks;
    track.n_stacks = BATCH_SAMPLES;
    batch.tracks = &tracks;
    batch.n_tracks = 1;
    for (batch.number = first; batch.number <= last; batch.number++) {
        batch.segment_start = batch.number - (batch.number - 1) % SEGMENT_BATCHES;
        batch.start_monotonic_ns = (int64_t)batch.number * INTERVAL;
        assert_true(backlog_add(backlog, &batch, &error));
    }
}

static bool resume(struct backlog *backlog, uint64_t stored, uint64_t fingerprint)
{
    Virtprof__Greeting greeting = VIRTPROF__GREETING__INIT;

    greeting.highest_batch = stored;
    greeting.stored_batches = &stored;
    greeting.stored_fingerprints = &fingerprint;
    greeting.n_stored_batches = greeting.n_stored_fingerprints = stored > 0;
    return backlog_resume(backlog, &greeting);
}

struct sent {
    uint64_t first_batch, samples, lost, last_fingerprint;
};

static struct sent send_all(struct backlog *backlog)
{
    struct sent sent = {0};

    for (const Virtprof__Message *message; (message = backlog_next(backlog));) {
        const Virtprof__Batch *batch = message->batch;

        sent.first_batch = sent.first_batch ?: batch->number;
        sent.samples += batch_sample_count(batch);
        sent.last_fingerprint = message->fingerprint;
        for (size_t i = 0; i < batch->n_losses; i++) {
            assert_int_equal(batch->losses[i]->cause, VIRTPROF__CAUSE__CAUSE_BACKLOG_FULL);
            sent.lost += batch->losses[i]->count;
        }
    }
    return sent;
}

static void test_a_segment_is_sent_again_without_the_samples_that_arrived(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = new_backlog(MIB);

    add_batches(backlog, 1, 6);
    send_all(backlog);
    backlog_acknowledge(backlog, 5);
    assert_false(resume(backlog, 0, 0));

    struct sent sent = send_all(backlog);

    assert_int_equal(sent.first_batch, 4);
    assert_int_equal(sent.samples, BATCH_SAMPLES);
}

static void test_a_full_backlog_drops_its_oldest_segments_and_tells_of_them(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = new_backlog(4 * KIB);

    add_batches(backlog, 1, 100);
    for (int attempt = 0; attempt < 2; attempt++) {
        resume(backlog, 0, 0);

        struct sent sent = send_all(backlog);

        assert_true(sent.first_batch > 1 && sent.first_batch % SEGMENT_BATCHES == 1);
        assert_int_equal(sent.lost, (sent.first_batch - 1) * BATCH_SAMPLES);
        assert_int_equal(sent.lost + sent.samples, 100 * BATCH_SAMPLES);
        assert_int_equal(backlog_totals(backlog).dropped, sent.lost);
    }
}

static void test_a_batch_that_arrived_before_it_was_dropped_is_no_loss(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = new_backlog(4 * KIB);

    add_batches(backlog, 1, 2);

    uint64_t fingerprint = send_all(backlog).last_fingerprint;

    add_batches(backlog, 3, 100);
    assert_false(resume(backlog, 2, fingerprint));

    struct sent sent = send_all(backlog);

    assert_int_equal(backlog_totals(backlog).delivered, 2 * BATCH_SAMPLES);
    assert_int_equal(sent.lost + sent.samples, 98 * BATCH_SAMPLES);
}

static void test_a_twins_batch_of_the_same_number_begins_a_new_run(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = new_backlog(MIB);
    uint8_t old_id[RUN_ID_SIZE];

    add_batches(backlog, 1, 1);
    memcpy(old_id, backlog_run_id(backlog).data, RUN_ID_SIZE);
    assert_true(resume(backlog, 1, send_all(backlog).last_fingerprint + 1));
    assert_memory_not_equal(old_id, backlog_run_id(backlog).data, RUN_ID_SIZE);
    assert_int_equal(send_all(backlog).samples, BATCH_SAMPLES);
}

static void test_a_pause_moves_only_the_batches_that_follow_it(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = new_backlog(MIB);

    add_batches(backlog, 1, 1);
    backlog_set_clock(backlog, HOST_TIME + INTERVAL, 2 * INTERVAL);
    add_batches(backlog, 2, 3);
    backlog_set_clock(backlog, HOST_TIME + 3 * INTERVAL + HOUR, 4 * INTERVAL);
    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME);
    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME + INTERVAL);
    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME + 2 * INTERVAL + HOUR);
}

/* Batch 1 is made with no collector, before the hardware clock gains an hour, and batch 2 after. */
static struct backlog *reconnected_after(int64_t pause)
{
    struct backlog *backlog = new_backlog(MIB);

    backlog_note_offsets(backlog, (struct clock_offsets){.hardware = DAY});
    backlog_set_clock(backlog, HOST_TIME - INTERVAL / 2, INTERVAL / 2);
    add_batches(backlog, 1, 1);
    backlog_note_offsets(backlog, (struct clock_offsets){.hardware = DAY + HOUR});
    add_batches(backlog, 2, 2);
    backlog_note_offsets(backlog, (struct clock_offsets){.hardware = DAY + HOUR});
    backlog_set_clock(backlog, HOST_TIME + 2 * INTERVAL + pause, 3 * INTERVAL);
    return backlog;
}

static void test_batches_that_wait_for_a_collector_keep_their_time_over_a_pause(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = reconnected_after(HOUR);

    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME);
    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME + INTERVAL + HOUR);
}

static void test_setting_the_hardware_clock_moves_no_batch(UNUSED void **state)
{
    AUTO(backlog) struct backlog *backlog = reconnected_after(0);

    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME);
    assert_int_equal(backlog_next(backlog)->host_start_ns, HOST_TIME + INTERVAL);
}

static void test_a_vsock_peer_has_its_domains_name_while_the_domain_has_its_cid(UNUSED void **state)
{
    struct collector_options options = {.needs_cid_names = true};
    struct arrival arrival = {.transport = TRANSPORT_VSOCK, .cid = 7};
    Virtprof__Hello hello = VIRTPROF__HELLO__INIT;
    struct agent_auth *auth = agent_auth_new(&options);
    struct guest_identity identity;
    struct error error;

    hello.hostname = "a-liar";
    agent_auth_name_cid(auth, 7, "db-1");
    assert_true(agent_auth_admit(auth, &arrival, &hello, &identity, &error));
    assert_string_equal(identity.name, "db-1");
    agent_auth_name_cid(auth, 7, NULL);
    assert_false(agent_auth_admit(auth, &arrival, &hello, &identity, &error));
    assert_contains(error.message, "CID 7");
    agent_auth_free(auth);
}

static void test_addresses_are_read_in_every_form(UNUSED void **state)
{
    static const struct address good[] = {
        {TRANSPORT_UNIX, "unix:./a:b", "./a:b", 0, 0, false},
        {TRANSPORT_SERIAL, "serial", SERIAL_PORT_NAME, 0, 0, false},
        {TRANSPORT_SERIAL, "serial:/dev/ttyS1", "/dev/ttyS1", 0, 0, false},
        {TRANSPORT_VSOCK, "vsock:7878", "", 7878, 0, false},
        {TRANSPORT_VSOCK, "vsock:3:7878", "", 7878, 3, true},
        {TRANSPORT_TLS, "tls:[fe80::1]:443", "fe80::1", 443, 0, false},
        {TRANSPORT_TLS, "tls:[fe80::1%eth0]:443", "fe80::1%eth0", 443, 0, false},
        {TRANSPORT_TLS, "tls://db-1.example:7878/", "db-1.example", 7878, 0, false},
        {TRANSPORT_TLS, " TLS:10.0.0.1:7878\r", "10.0.0.1", 7878, 0, false},
        {TRANSPORT_UNIX, "unix:///run/in", "/run/in", 0, 0, false},
        {TRANSPORT_UNIX, "unix://./in", "./in", 0, 0, false},
        {TRANSPORT_VSOCK, "vsock://3:7878", "", 7878, 3, true},
    };
    static const char *const bad[] = {"",
                                      "unix:",
                                      "vsock:",
                                      "vsock:1:2:3",
                                      "tls::80",
                                      "tls:::1:1",
                                      "tls:a:65536",
                                      "tcp:a:1",
                                      "tls:/a:1",
                                      "tls:me@a:1",
                                      "tls:a b:1",
                                      "tls:10.0.1:1",
                                      "tls:10.0.0.256:1",
                                      "tls:[::g]:1",
                                      "tls:[::1]",
                                      "tls://a:1/b",
                                      "unix://run/in"};
    struct address address;
    struct error error;

    TABLE_EACH (expected, good) {
        assert_true(address_parse(expected->text, &address, &error));
        assert_int_equal(address.transport, expected->transport);
        assert_string_equal(address.name, expected->name);
        assert_int_equal(address.port, expected->port);
        assert_int_equal(address.cid, expected->cid);
        assert_int_equal(address.has_cid, expected->has_cid);
    }
    TABLE_EACH (text, bad) {
        assert_false(address_parse(*text, &address, &error));
        assert_true(error.is_usage);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_segment_is_sent_again_without_the_samples_that_arrived),
        cmocka_unit_test(test_a_full_backlog_drops_its_oldest_segments_and_tells_of_them),
        cmocka_unit_test(test_a_batch_that_arrived_before_it_was_dropped_is_no_loss),
        cmocka_unit_test(test_a_twins_batch_of_the_same_number_begins_a_new_run),
        cmocka_unit_test(test_a_pause_moves_only_the_batches_that_follow_it),
        cmocka_unit_test(test_batches_that_wait_for_a_collector_keep_their_time_over_a_pause),
        cmocka_unit_test(test_setting_the_hardware_clock_moves_no_batch),
        cmocka_unit_test(test_a_vsock_peer_has_its_domains_name_while_the_domain_has_its_cid),
        cmocka_unit_test(test_addresses_are_read_in_every_form),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
