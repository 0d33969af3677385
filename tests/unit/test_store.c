/* The store through its interface. tests/e2e/test_store.py compares its reports with files'. */
#include "common/clock.h"
#include "common/text.h"
#include "host/store/store.h"
#include "report/profile/profile.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <sqlite3.h>
#include <sys/stat.h>

#define START (INT64_C(1740839400) * SECOND)
#define INTERVAL (10 * SECOND)
#define FUNCTION_LIMIT 500

struct fixture {
    char folder[32];
    struct store *store;
};

/* One guest's connection. Its run is one segment, whose first batch names every function. */
struct sender {
    const char *guest;
    const char *program; /* its path, which makes its stacks differ from another program's */
    uint32_t function_count;
    uint8_t run_id[RUN_ID_SIZE];
    struct segment segment;
};

static void sender_auto(struct sender *sender)
{
    segment_release(&sender->segment);
}

static struct store *open_store(const struct fixture *fixture)
{
    struct error error;
    struct store *store = store_open(fixture->folder, STORE_WRITE, &error);

    assert_non_null(store);
    return store;
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = NEW(struct fixture);

    *fixture = (struct fixture){.folder = "/tmp/virtprof-store-XXXXXX"};
    assert_non_null(mkdtemp(fixture->folder));
    fixture->store = open_store(fixture);
    return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *walk)
{
    return remove(path);
}

static int tear_down(void **state)
{
    AUTO_FREE struct fixture *fixture = *state;

    store_free(fixture->store);
    return nftw(fixture->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* The sender's next batch, with one sample in each function. All of them are called by the first.
 */
static struct row *next_row(struct sender *sender)
{
    uint32_t zeros[FUNCTION_LIMIT] = {0}, frames[FUNCTION_LIMIT], steps[FUNCTION_LIMIT];
    uint32_t stacks[FUNCTION_LIMIT], count = sender->function_count;
    uint64_t addresses[FUNCTION_LIMIT], wide_zeros[FUNCTION_LIMIT] = {0};
    ProtobufCBinaryData path = {strlen(sender->program), (uint8_t *)sender->program};
    Virtprof__Module module = VIRTPROF__MODULE__INIT, *modules = &module;
    Virtprof__Thread thread = VIRTPROF__THREAD__INIT, *threads = &thread;
    Virtprof__Track track = VIRTPROF__TRACK__INIT, *tracks = &track;
    Virtprof__Dictionary dictionary = VIRTPROF__DICTIONARY__INIT;
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    Virtprof__Batch batch = VIRTPROF__BATCH__INIT;
    struct error error;

    for (uint32_t i = 0; i < count; i++) {
        addresses[i] = frames[i] = i;
        steps[i] = i ?: STACK_FIRST;
        stacks[i] = STACK_FIRST + i;
    }
    module.path = 1;
    dictionary.n_strings = dictionary.n_modules = dictionary.n_threads = 1;
    dictionary.strings = &path;
    dictionary.modules = &modules;
    dictionary.threads = &threads;
    dictionary.n_frame_modules = dictionary.n_frame_addresses = dictionary.n_frame_names = count;
    dictionary.n_frame_depths = dictionary.n_stack_frames = dictionary.n_stack_caller_steps = count;
    dictionary.frame_modules = dictionary.frame_names = track.threads = zeros;
    dictionary.frame_depths = track.time_steps_us = wide_zeros;
    dictionary.frame_addresses = addresses;
    dictionary.stack_frames = frames;
    dictionary.stack_caller_steps = steps;
    track.n_time_steps_us = track.n_threads = track.n_stacks = count;
    track.stacks = stacks;
    sampling.period = MILLISECOND;

    batch.number = sender->segment.next_batch ?: 1;
    batch.segment_start = batch.n_tracks = 1;
    batch.machine = batch.number == 1 ? &machine : NULL;
    batch.dictionary = batch.number == 1 ? &dictionary : NULL;
    batch.sampling = &sampling;
    batch.tracks = &tracks;
    batch.duration_ns = INTERVAL;
    assert_true(segment_take(&sender->segment, &batch, &error));

    struct row_origin origin = {sender->guest, sender->run_id,
                                START + (batch.number - 1) * INTERVAL, 1000 + batch.number,
                                "kvm-1"};
    struct row *row = row_new(&sender->segment, &batch, &origin, &error);

    assert_non_null(row);
    return row;
}

static enum row_outcome append(struct store *store, struct row *row)
{
    struct error error;

    assert_true(store_append(store, &row, 1, &error));
    return row->outcome;
}

static void send_batches(struct store *store, struct sender *sender, size_t count)
{
    AUTO(array) ARRAY(struct row *) rows = {0};
    struct error error;

    while (rows.count < count)
        ARRAY_PUSH(&rows, next_row(sender));
    assert_true(store_append(store, rows.items, count, &error));
    ARRAY_EACH (row, &rows) {
        assert_int_equal((*row)->outcome, ROW_STORED);
        row_free(*row);
    }
}

static struct store_pruning prune(struct store *store, struct store_limits limits)
{
    struct store_pruning pruning;
    struct error error;

    assert_true(store_prune(store, &limits, &pruning, &error));
    return pruning;
}

static uint64_t prune_before(struct store *store, int64_t time)
{
    return prune(store, (struct store_limits){.retain = DAY, .now = time + DAY}).for_age.count;
}

static struct profile *query(struct store *store, const struct profile_filter *filter,
                             int64_t time_step)
{
    struct profile *profile = profile_new(filter, time_step);
    struct error error;

    assert_true(store_query(store, profile, &error));
    profile_finish(profile);
    return profile;
}

static uint64_t count_samples(struct store *store, const char *guest)
{
    struct profile_filter filter = {.guests = {&guest, 1, 1}};
    AUTO(profile) struct profile *profile = query(store, &filter, TIME_STEP_NONE);

    return profile->totals[SAMPLE_USED].count;
}

/* Asks SQLite itself. */
static int64_t count_rows(const struct fixture *fixture, const char *table)
{
    AUTO_FREE char *path = text_format("%s/samples.db", fixture->folder);
    AUTO_FREE char *sql = text_format("SELECT count(*) FROM %s", table);
    sqlite3 *connection;
    sqlite3_stmt *statement;

    assert_int_equal(sqlite3_open(path, &connection), SQLITE_OK);
    assert_int_equal(sqlite3_prepare_v2(connection, sql, -1, &statement, NULL), SQLITE_OK);
    assert_int_equal(sqlite3_step(statement), SQLITE_ROW);

    int64_t count = sqlite3_column_int64(statement, 0);

    sqlite3_finalize(statement);
    sqlite3_close(connection);
    return count;
}

static uint64_t size_on_disk(const struct fixture *fixture)
{
    AUTO_FREE char *file = text_format("%s/samples.db", fixture->folder);
    AUTO_FREE char *log = text_format("%s-wal", file);
    AUTO_FREE char *ballast = text_format("%s/ballast", fixture->folder);
    struct stat one, other, third;

    assert_int_equal(stat(file, &one), 0);
    assert_int_equal(stat(log, &other), 0);
    assert_int_equal(stat(ballast, &third), 0);
    return one.st_size + other.st_size + third.st_size;
}

static void test_repeat_is_ignored(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};
    AUTO(row) struct row *row = next_row(&web);

    assert_int_equal(append(fixture->store, row), ROW_STORED);
    assert_int_equal(append(fixture->store, row), ROW_REPEATED);
    assert_int_equal(count_samples(fixture->store, "web"), 7);
}

static void test_other_samples_under_a_stored_number_clash(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};
    AUTO(sender) struct sender clone = {.guest = "web", .program = "/b", .function_count = 7};
    AUTO(row) struct row *row = next_row(&clone);

    send_batches(fixture->store, &web, 1);
    assert_int_equal(append(fixture->store, row), ROW_CLASHED);
    assert_int_equal(count_samples(fixture->store, "web"), 7);
}

static void test_claiming_a_run_id_suppresses_nothing(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender liar = {.guest = "liar", .program = "/a", .function_count = 1};
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};
    struct store_run run = {0};
    struct error error;

    send_batches(fixture->store, &liar, 5);
    assert_true(store_find_run(fixture->store, "web", web.run_id, 1, 5, &run, &error));
    assert_int_equal(run.highest_batch, 0);
    send_batches(fixture->store, &web, 2);
    assert_int_equal(count_samples(fixture->store, "web"), 14);
}

static void test_run_has_receipts_for_the_range_that_is_stored(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 1};
    struct store_run run = {0};
    struct error error;

    send_batches(fixture->store, &web, 2);
    row_free(next_row(&web));
    send_batches(fixture->store, &web, 1);
    assert_true(store_find_run(fixture->store, "web", web.run_id, 2, UINT64_MAX, &run, &error));
    assert_int_equal(run.highest_batch, 4);
    assert_int_equal(run.receipts.count, 2);
    assert_int_equal(run.receipts.items[0].fingerprint, 1002);
    assert_int_equal(run.receipts.items[1].number, 4);
    ARRAY_RELEASE(&run.receipts);
}

static void test_batch_brings_stacks_that_a_skipped_one_named(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};

    row_free(next_row(&web));
    send_batches(fixture->store, &web, 1);
    assert_int_equal(count_samples(fixture->store, "web"), 7);
    assert_int_equal(count_rows(fixture, "stacks"), STACK_FIRST + 7);
}

static void test_guests_share_stacks(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};
    AUTO(sender) struct sender db = {.guest = "db", .program = "/a", .function_count = 9};
    AUTO(store) struct store *second = open_store(fixture);

    send_batches(fixture->store, &web, 3);
    send_batches(second, &db, 3);
    assert_int_equal(count_rows(fixture, "stacks"), STACK_FIRST + 9);
}

static void test_query_sums_by_time_step(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 1};

    send_batches(fixture->store, &web, 14);

    AUTO(profile) struct profile *profile = query(fixture->store, NULL, MINUTE);

    assert_int_equal(profile->samples.count, 3);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(profile->samples.items[i].time, START + i * MINUTE);
        assert_int_equal(profile->samples.items[i].count, i < 2 ? 6 : 2);
    }
}

static void test_pruning_by_age_frees_only_unused_stacks(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender gone = {.guest = "gone", .program = "/b", .function_count = 300};
    AUTO(sender) struct sender old = {.guest = "old", .program = "/a", .function_count = 300};
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};

    send_batches(fixture->store, &gone, 2);
    send_batches(fixture->store, &old, 2);
    send_batches(fixture->store, &web, 5);
    assert_int_equal(prune_before(fixture->store, START + 25 * SECOND), 6);
    assert_int_equal(count_samples(fixture->store, "*"), 3 * 7);
    assert_int_equal(count_rows(fixture, "stacks"), STACK_FIRST + 7);
    assert_int_equal(count_rows(fixture, "symbols"), 1);
}

static void test_live_segment_outlasts_another_process_pruning_its_stacks(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/web", .function_count = 7};
    AUTO(sender) struct sender db = {.guest = "db", .program = "/db", .function_count = 7};
    AUTO(store) struct store *second = open_store(fixture);

    send_batches(fixture->store, &web, 1);
    prune_before(second, START + DAY);
    assert_int_equal(count_rows(fixture, "stacks"), STACK_FIRST);
    send_batches(second, &db, 1); /* its stacks take the ids that were freed */
    send_batches(fixture->store, &web, 1);

    const char *module = "/web";
    struct profile_filter filter = {.modules = {&module, 1, 1}};
    AUTO(profile) struct profile *profile = query(fixture->store, &filter, TIME_STEP_NONE);

    assert_int_equal(profile->totals[SAMPLE_USED].count, 7);
}

static void test_pruned_batch_stays_out_and_the_report_says_why(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};
    AUTO(row) struct row *row = next_row(&web);
    struct store_run run = {0};
    struct error error;

    append(fixture->store, row);
    prune_before(fixture->store, START + DAY);
    assert_int_equal(append(fixture->store, row), ROW_PRUNED);
    assert_true(store_find_run(fixture->store, "web", web.run_id, 1, 1, &run, &error));
    assert_int_equal(run.highest_batch, 1);

    struct profile_filter later = {.since = START + HOUR};
    AUTO(profile) struct profile *ever = query(fixture->store, NULL, TIME_STEP_NONE);
    AUTO(profile) struct profile *lately = query(fixture->store, &later, TIME_STEP_NONE);

    assert_contains(ever->why_empty, "were pruned");
    assert_contains(lately->why_empty, "web was disconnected then, last heard at");
}

static void test_size_cap_gives_space_back_at_the_cost_of_the_largest_guest(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender quiet = {.guest = "quiet", .program = "/a", .function_count = 7};
    AUTO(sender) struct sender flood = {.guest = "flood", .program = "/b", .function_count = 500};

    send_batches(fixture->store, &quiet, 20);
    send_batches(fixture->store, &flood, 1500);
    assert_true(size_on_disk(fixture) > MIB);
    assert_in_range(prune(fixture->store, (struct store_limits){.size = MIB}).size, MIB / 2, MIB);
    assert_in_range(size_on_disk(fixture), MIB / 2, MIB);
    assert_int_equal(count_samples(fixture->store, "quiet"), 20 * 7);

    const char *guest = "flood";
    struct profile_filter filter = {.guests = {&guest, 1, 1}};
    AUTO(profile) struct profile *profile = query(fixture->store, &filter, TIME_STEP_NONE);

    assert_int_equal(profile->coverage.count, 1);
    assert_int_equal(profile->end, START + 1500 * INTERVAL);
    assert_int_equal(prune(fixture->store, (struct store_limits){.size = MIB}).for_size.count, 0);
}

static void test_cap_below_an_empty_store_ends(void **state)
{
    struct fixture *fixture = *state;
    AUTO(sender) struct sender web = {.guest = "web", .program = "/a", .function_count = 7};

    send_batches(fixture->store, &web, 3);
    assert_int_equal(prune(fixture->store, (struct store_limits){.size = 1}).for_size.count, 3);
}

#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(test_repeat_is_ignored),
        STORE_TEST(test_other_samples_under_a_stored_number_clash),
        STORE_TEST(test_claiming_a_run_id_suppresses_nothing),
        STORE_TEST(test_run_has_receipts_for_the_range_that_is_stored),
        STORE_TEST(test_batch_brings_stacks_that_a_skipped_one_named),
        STORE_TEST(test_guests_share_stacks),
        STORE_TEST(test_query_sums_by_time_step),
        STORE_TEST(test_pruning_by_age_frees_only_unused_stacks),
        STORE_TEST(test_live_segment_outlasts_another_process_pruning_its_stacks),
        STORE_TEST(test_pruned_batch_stays_out_and_the_report_says_why),
        STORE_TEST(test_size_cap_gives_space_back_at_the_cost_of_the_largest_guest),
        STORE_TEST(test_cap_below_an_empty_store_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
