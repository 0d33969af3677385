/*
 * Packed messages merge when they are joined. So each sample, location and string is written as a
 * Profile of its own when it is first met, and the whole is never in memory.
 */
#include "report/analysis/overview.h"
#include "report/export/formats.h"
#include "report/profile/redaction.h"

#include "common/intern.h"
#include "common/text.h"
#include "proto/pprof.pb-c.h"

#include <string.h>
#include <zlib.h>

#define GZIP_WINDOW (16 + MAX_WBITS)
#define GZIP_MEMORY_LEVEL 8
#define PENDING_LIMIT (64 * KIB)
#define OWN_LABELS 5

enum value {
    VALUE_SAMPLES,
    VALUE_FIRST_SIDE,
    VALUE_OTHER_SIDE,
    VALUES
};

struct exporter {
    const struct view *view;
    struct profile *profile;
    FILE *out;
    z_stream gzip;
    struct buffer pending;
    struct intern strings, functions;
    bool *has_location; /* by frame, whose id is its number plus 1 */
    size_t value_count;
};

static void exporter_auto(struct exporter *exporter)
{
    deflateEnd(&exporter->gzip);
    buffer_release(&exporter->pending);
    intern_release(&exporter->strings);
    intern_release(&exporter->functions);
    free(exporter->has_location);
}

static void compress_pending(struct exporter *exporter, int flush)
{
    uint8_t packed[16 * KIB];

    exporter->gzip.next_in = exporter->pending.bytes;
    exporter->gzip.avail_in = exporter->pending.size;
    do {
        exporter->gzip.next_out = packed;
        exporter->gzip.avail_out = sizeof(packed);
        deflate(&exporter->gzip, flush);
        fwrite(packed, 1, sizeof(packed) - exporter->gzip.avail_out, exporter->out);
    } while (!exporter->gzip.avail_out);
    exporter->pending.size = 0;
}

static void put(struct exporter *exporter, const Pprof__Profile *part)
{
    uint8_t *room = buffer_reserve(&exporter->pending, pprof__profile__get_packed_size(part));

    exporter->pending.size += pprof__profile__pack(part, room);
    if (exporter->pending.size >= PENDING_LIMIT)
        compress_pending(exporter, Z_NO_FLUSH);
}

/* Adds one entry to a list in the profile. */
#define PUT(exporter, list, entry)                   \
    do {                                             \
        __typeof__(entry) entries_[] = {entry};      \
        Pprof__Profile part_ = PPROF__PROFILE__INIT; \
        part_.list = entries_;                       \
        part_.n_##list = 1;                          \
        put(exporter, &part_);                       \
    } while (0)

/* Escaped, since pprof prints these to terminals. */
static int64_t string_of(struct exporter *exporter, const char *text)
{
    AUTO_FREE char *printable = text_printable(text ?: "");
    uint32_t count = exporter->strings.count;
    uint32_t number = intern_add_text(&exporter->strings, printable);

    if (number == count)
        PUT(exporter, strings, printable);
    return number;
}

static uint64_t function_of(struct exporter *exporter, const char *name, const char *raw_name,
                            const char *file)
{
    Pprof__Function function = PPROF__FUNCTION__INIT;
    bool is_new;

    function.name = string_of(exporter, name);
    function.raw_name = string_of(exporter, raw_name);
    function.file = string_of(exporter, file);

    int64_t key[] = {function.name, function.raw_name, function.file};

    function.id = 1 + intern_add(&exporter->functions, key, sizeof(key), &is_new);
    if (is_new)
        PUT(exporter, functions, &function);
    return function.id;
}

static void put_location(struct exporter *exporter, uint32_t number)
{
    struct profile *profile = exporter->profile;
    Pprof__Location location = PPROF__LOCATION__INIT;
    Pprof__Line lines[INLINE_DEPTH_LIMIT], *list[INLINE_DEPTH_LIMIT];

    location.id = 1 + number;
    location.mapping = 1 + profile->frames.items[number].module;
    location.address = profile->frames.items[number].address;
    location.lines = list;
    for (; number != NO_FRAME; number = profile->frames.items[number].inlined_in) {
        const struct profile_frame *frame = &profile->frames.items[number];
        Pprof__Line *line = list[location.n_lines] = &lines[location.n_lines];

        pprof__line__init(line);
        line->number = frame->line;
        line->function =
            function_of(exporter, profile_function_name(profile, frame->function),
                        profile->functions.items[frame->function].raw_name, frame->file);
        location.n_lines++;
    }
    PUT(exporter, locations, &location);
}

/* Frames that are no code, such as [stolen], get the ids after the profile's own. */
enum marker {
    MARKER_SIDE = 1, /* and on, for each side but the main one */
    MARKER_TRUNCATED = SIDES,
    MARKER_UNKNOWN,
};

static uint64_t marker_id(const struct exporter *exporter, enum marker marker)
{
    return exporter->profile->frames.count + marker;
}

static void put_marker(struct exporter *exporter, enum marker marker, const char *name)
{
    Pprof__Location location = PPROF__LOCATION__INIT;
    Pprof__Line line = PPROF__LINE__INIT, *list = &line;

    line.function = function_of(exporter, name, NULL, NULL);
    location.id = marker_id(exporter, marker);
    location.lines = &list;
    location.n_lines = 1;
    PUT(exporter, locations, &location);
}

typedef ARRAY(uint64_t) id_list;

static void list_locations(struct exporter *exporter, const struct profile_sample *sample,
                           id_list *ids)
{
    const struct profile *profile = exporter->profile;
    uint32_t stack = sample->stack;

    if (view_side(exporter->view, sample) != SIDE_MAIN)
        ARRAY_PUSH(ids, marker_id(exporter, view_side(exporter->view, sample)));
    if (stack == STACK_COMPLETE)
        ARRAY_PUSH(ids, marker_id(exporter, MARKER_UNKNOWN));
    while (stack >= STACK_FIRST) {
        uint32_t frame = profile->stacks.items[stack].frame;

        if (!exporter->has_location[frame])
            put_location(exporter, frame);
        exporter->has_location[frame] = true;
        ARRAY_PUSH(ids, 1 + frame);
        /* One location holds a frame and all that it was inlined into. */
        for (; frame != NO_FRAME; frame = profile->frames.items[frame].inlined_in)
            stack = profile->stacks.items[stack].caller;
    }
    if (stack == STACK_TRUNCATED)
        ARRAY_PUSH(ids, marker_id(exporter, MARKER_TRUNCATED));
}

struct labels {
    Pprof__Label items[OWN_LABELS + LABEL_LIMIT], *list[OWN_LABELS + LABEL_LIMIT];
    size_t count;
};

static void add_label(struct exporter *exporter, struct labels *labels, const char *key,
                      const char *text)
{
    Pprof__Label *label = labels->list[labels->count] = &labels->items[labels->count];

    pprof__label__init(label);
    label->key = string_of(exporter, key);
    label->text = string_of(exporter, text);
    labels->count += *text != '\0';
}

/* Ids are texts, because pprof takes a number for a quantity, and scales it. */
static void list_labels(struct exporter *exporter, const struct profile_sample *sample,
                        struct labels *labels)
{
    const struct profile_thread *thread = &exporter->profile->threads.items[sample->thread];
    const struct profile_process *process = &exporter->profile->processes.items[thread->process];
    const struct profile_guest *guest = profile_guest_of(exporter->profile, sample);
    AUTO_FREE char *pid = text_format("%u", process->pid), *tid = text_format("%u", thread->tid);

    labels->count = 0;
    add_label(exporter, labels, "guest", guest->name);
    add_label(exporter, labels, "process", process->name);
    add_label(exporter, labels, "pid", pid);
    add_label(exporter, labels, "thread", thread->name);
    add_label(exporter, labels, "tid", tid);
    for (size_t i = 0; i < MIN(guest->label_count, LABEL_LIMIT); i++)
        add_label(exporter, labels, guest->labels[i].key, guest->labels[i].value);
}

static void put_samples(struct exporter *exporter)
{
    AUTO(array) id_list ids = {0};
    struct labels labels = {.count = 0};
    uint32_t labelled_thread = UINT32_MAX;

    ARRAY_EACH (sample, &exporter->profile->samples) {
        unsigned side = view_side(exporter->view, sample);
        int64_t values[VALUES] = {[VALUE_SAMPLES] = (int64_t)sample->count};
        Pprof__Sample sent = PPROF__SAMPLE__INIT;

        if (side >= SIDES || ferror(exporter->out))
            continue;
        if (sample->thread != labelled_thread)
            list_labels(exporter, sample, &labels);
        labelled_thread = sample->thread;
        ids.count = 0;
        list_locations(exporter, sample, &ids);
        values[VALUE_FIRST_SIDE + (exporter->view->time == VIEW_WALL ? 0 : side)] =
            (int64_t)sample->weight;
        sent.locations = ids.items;
        sent.n_locations = ids.count;
        sent.values = values;
        sent.n_values = exporter->value_count;
        sent.labels = labels.list;
        sent.n_labels = labels.count;
        PUT(exporter, samples, &sent);
    }
}

static bool is_program(const struct profile_module *module)
{
    return *module->path == '/' && !strstr(module->name, ".so");
}

static void put_mapping(struct exporter *exporter, Pprof__Mapping *mapping,
                        const struct profile_module *module)
{
    AUTO(buffer) struct buffer build_id = {0};

    for (size_t i = 0; i < module->build_id_size; i++)
        buffer_printf(&build_id, "%02x", module->build_id[i]);
    mapping->path = string_of(exporter, module->path);
    mapping->build_id = string_of(exporter, buffer_text(&build_id));
    mapping->has_functions = true;
    mapping->has_files = mapping->has_inlined_calls = mapping->has_lines;
    PUT(exporter, mappings, mapping);
}

/* Addresses are those in the files, so every mapping starts at 0. */
static void put_mappings(struct exporter *exporter)
{
    const struct profile *profile = exporter->profile;
    AUTO_FREE Pprof__Mapping *mappings = allocate(profile->modules.count, sizeof(*mappings));

    for (size_t i = 0; i < profile->modules.count; i++)
        pprof__mapping__init(&mappings[i]);
    for (size_t i = 0; i < profile->frames.count; i++) {
        const struct profile_frame *frame = &profile->frames.items[i];
        Pprof__Mapping *mapping = &mappings[frame->module];

        if (!exporter->has_location[i])
            continue;
        mapping->id = 1 + frame->module;
        mapping->end = MAX(mapping->end, frame->address + 1);
        mapping->has_lines |= frame->file != NULL;
    }
    for (int programs = 1; programs >= 0; programs--)
        for (size_t i = 0; i < profile->modules.count; i++)
            if (mappings[i].id && is_program(&profile->modules.items[i]) == programs)
                put_mapping(exporter, &mappings[i], &profile->modules.items[i]);
}

static Pprof__Measure measure_of(struct exporter *exporter, enum sample_kind kind)
{
    static const char *const names[SAMPLE_KINDS] = {"cpu", "stolen", "blocked", "runnable"};
    const char *event = kind == SAMPLE_USED ? exporter->profile->counted_event : NULL;
    AUTO_FREE char *name = text_copy(exporter->view->time == VIEW_WALL ? "wall" : view_is_of_exits(exporter->view) ? "exit_time" : event ?: names[kind]);
    Pprof__Measure measure = PPROF__MEASURE__INIT;

    /* Pyroscope refuses a dash. */
    for (char *at = name; (at = strchr(at, '-'));)
        *at = '_';
    measure.name = string_of(exporter, name);
    measure.unit = string_of(exporter, event ? "count" : "nanoseconds");
    return measure;
}

static void put_header(struct exporter *exporter, const struct overview *overview)
{
    Pprof__Profile header = PPROF__PROFILE__INIT;
    Pprof__Measure measures[VALUES] = {PPROF__MEASURE__INIT}, *list[VALUES] = {measures};

    measures[VALUE_SAMPLES].name = string_of(exporter, "samples");
    measures[VALUE_SAMPLES].unit = string_of(exporter, "count");
    for (enum side side = SIDE_MAIN; side <= SIDE_OTHER; side++) {
        measures[VALUE_FIRST_SIDE + side] = measure_of(exporter, view_kind(exporter->view, side));
        list[VALUE_FIRST_SIDE + side] = &measures[VALUE_FIRST_SIDE + side];
    }
    header.measures = list;
    header.n_measures = exporter->value_count;
    header.period_measure = &measures[VALUE_FIRST_SIDE];
    header.default_measure = measures[VALUE_FIRST_SIDE].name;
    header.period = (int64_t)view_unit(exporter->view);
    header.start_ns = exporter->profile->start;
    header.duration_ns = exporter->profile->end - exporter->profile->start;
    put(exporter, &header);
    for (size_t i = 0; i < overview->finding_count; i++) {
        AUTO_FREE char *text = finding_text(&overview->findings[i]);
        int64_t comment = string_of(exporter, text);

        PUT(exporter, comments, comment);
    }
}

void write_pprof(const struct view *view, FILE *out)
{
    profile_redact(view->profile);

    AUTO(overview) struct overview overview = overview_of(view);
    AUTO(exporter)
    struct exporter exporter = {
        .view = view,
        .profile = view->profile,
        .out = out,
        .has_location = allocate(view->profile->frames.count, sizeof(bool)),
        /* A measure of all zeros would say that nothing was stolen. */
        .value_count =
            view->time == VIEW_OFF_CPU || (view->time == VIEW_ON_CPU && overview.has_stolen_column)
                ? VALUES
                : VALUES - 1,
    };

    if (deflateInit2(&exporter.gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        must_have(NULL);
    string_of(&exporter, "");
    put_header(&exporter, &overview);
    for (unsigned side = MARKER_SIDE; side < view_side_count(view); side++)
        put_marker(&exporter, side, view_side_frame(view, side));
    put_marker(&exporter, MARKER_TRUNCATED, "[truncated]");
    put_marker(&exporter, MARKER_UNKNOWN, "[unknown]");
    put_samples(&exporter);
    put_mappings(&exporter);
    compress_pending(&exporter, Z_FINISH);
}
