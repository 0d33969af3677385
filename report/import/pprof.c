/* pprof's protobuf format. Each of its sample types becomes an event. */
#include "report/import/parsers.h"
#include "report/import/pprof_tables.h"

#include "common/text.h"
#include "proto/label_set.h"

#define KIND(name) VIRTPROF__KIND__KIND_##name
#define SIZE_LIMIT (512 * MIB)
#define NO_TYPE SIZE_MAX

struct pprof_type {
    uint32_t name, unit;
    uint32_t event;
    uint64_t scale; /* a value's weight; 0 if this type is only the others' count */
};

struct pprof_parser {
    struct foreign_profile *profile;
    struct pprof_tables tables;
    ARRAY(struct pprof_type) types;
    size_t count_type;
    uint32_t program, guest;
    bool has_several_guests;

    /* The sample at hand. */
    frame_list frames;
    ARRAY(uint64_t) values;
    struct foreign_thread thread;
    struct buffer attributes;
};

static void pprof_parser_auto(struct pprof_parser *parser)
{
    pprof_tables_release(&parser->tables);
    ARRAY_RELEASE(&parser->types);
    ARRAY_RELEASE(&parser->frames);
    ARRAY_RELEASE(&parser->values);
    buffer_release(&parser->attributes);
}

/* The format has no magic. So its start must be nothing but its fields, each of the right type. */
bool pprof_recognizes(struct cursor head)
{
    size_t count = 0;

    for (struct pprof_field field; pprof_next_field(&head, &field); count++) {
        bool has_bytes = field.number <= PROFILE_STRING || field.number == PROFILE_PERIOD_TYPE;

        if (!field.number || field.number > PROFILE_DOC_URL ||
            (field.number != PROFILE_COMMENT &&
             field.type != (has_bytes ? WIRE_BYTES : WIRE_VARINT)))
            return false;
    }
    return count > 1;
}

static bool is_text(const struct pprof_parser *parser, uint32_t number, const char *text)
{
    return text_equal(foreign_text(parser->profile, number), text);
}

static struct pprof_type read_type(struct pprof_parser *parser, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(&parser->tables, body);

    return (struct pprof_type){.name = pprof_tables_text(&parser->tables, sent.of[TYPE_NAME]),
                               .unit = pprof_tables_text(&parser->tables, sent.of[TYPE_UNIT])};
}

/* Gives it its scale. The names after the first are those of our own export. */
static Virtprof__Kind classify(const struct pprof_parser *parser, struct pprof_type *type)
{
    static const char *const names[] = {[KIND(USED)] = "cpu",
                                        [KIND(STOLEN)] = "stolen",
                                        [KIND(BLOCKED)] = "blocked",
                                        [KIND(RUNNABLE)] = "runnable"};
    static const struct {
        const char *name, *abbreviation;
        int64_t length;
    } units[] = {{"nanoseconds", "ns", 1},
                 {"microseconds", "us", MICROSECOND},
                 {"milliseconds", "ms", MILLISECOND},
                 {"seconds", "s", SECOND}};

    TABLE_EACH (name, names) {
        TABLE_EACH (unit, units) {
            if (is_text(parser, type->name, *name) &&
                (is_text(parser, type->unit, unit->name) ||
                 is_text(parser, type->unit, unit->abbreviation))) {
                type->scale = unit->length;
                return name - names;
            }
        }
    }
    type->scale = 1;
    return KIND(OTHER);
}

static uint64_t scaled(uint64_t value, uint64_t scale)
{
    return __builtin_mul_overflow(value, scale, &value) ? UINT64_MAX : value;
}

/* `period` is the time that a sample stands for, or 0. */
static bool add_event(struct pprof_parser *parser, struct pprof_type *type, uint64_t period,
                      struct error *error)
{
    struct foreign_profile *profile = parser->profile;
    struct foreign_event event = {period, type->name, classify(parser, type), 0};

    if ((size_t)(type - parser->types.items) == parser->count_type) {
        if (parser->types.count > 1) {
            type->scale = 0;
            return true;
        }
        if (period) {
            event.name = foreign_add_text(profile, span_of("cpu"));
            event.kind = KIND(USED);
            type->scale = period;
        }
    }
    if (event.kind == KIND(OTHER) && type->unit && !is_text(parser, type->unit, "count"))
        ARRAY_PUSH(&profile->notes, text_format("%s is in %s", foreign_text(profile, type->name),
                                                foreign_text(profile, type->unit)));
    event.name = event.name ?: foreign_add_text(profile, span_of(FOREIGN_SAMPLES_EVENT));
    type->event = profile->events.count;
    return foreign_add_event(profile, event, error);
}

static bool read_header(struct pprof_parser *parser, struct cursor message,
                        const struct pprof_numbers *header, struct error *error)
{
    struct foreign_profile *profile = parser->profile;
    uint32_t wanted = pprof_tables_text(&parser->tables, header->of[PROFILE_DEFAULT_TYPE]);
    uint64_t period = 0;

    for (struct pprof_field field;
         parser->types.count <= SAMPLE_TYPE_LIMIT + 1 && pprof_next_field(&message, &field);) {
        if (field.number != PROFILE_SAMPLE_TYPE && field.number != PROFILE_PERIOD_TYPE)
            continue;

        struct pprof_type type = read_type(parser, field.body);

        if (field.number == PROFILE_PERIOD_TYPE) {
            if (classify(parser, &type) != KIND(OTHER))
                period = scaled(header->of[PROFILE_PERIOD], type.scale);
            continue;
        }
        if (parser->count_type == NO_TYPE && is_text(parser, type.name, "samples"))
            parser->count_type = parser->types.count;
        ARRAY_PUSH(&parser->types, type);
    }
    if (!parser->types.count)
        pprof_tables_fault(&parser->tables, "it has no sample types");

    bool has_wanted = false;

    /* As in pprof, the last type is shown unless the profile names another. */
    ARRAY_EACH (type, &parser->types) {
        if (!add_event(parser, type, period, error))
            return false;
        if (type->scale && !has_wanted)
            profile->default_event = type->event;
        has_wanted |= type->scale && wanted && type->name == wanted;
    }
    profile->wall_offset = (int64_t)MIN(header->of[PROFILE_TIME], BATCH_TIME_LIMIT);
    profile->has_date = (int64_t)header->of[PROFILE_TIME] > 0;
    profile->duration = MAX((int64_t)header->of[PROFILE_DURATION], 0);
    return true;
}

static uint32_t id_in(const char *text, uint64_t number)
{
    if (*text && !span_to_number(span_of(text), &number))
        return 0;
    return number <= INT32_MAX ? number : 0;
}

/* Those that our own export gives a thread are read back. Other texts become attributes. */
static void read_label(struct pprof_parser *parser, struct cursor body)
{
    struct pprof_numbers sent = pprof_tables_numbers(&parser->tables, body);
    uint32_t value = pprof_tables_text(&parser->tables, sent.of[LABEL_TEXT]);
    const char *key =
        foreign_text(parser->profile, pprof_tables_text(&parser->tables, sent.of[LABEL_KEY]));
    const char *text = foreign_text(parser->profile, value);

    parser->tables.expanded += strlen(key) + strlen(text);
    if (text_equal(key, "pid"))
        parser->thread.pid = id_in(text, sent.of[LABEL_NUMBER]);
    else if (text_equal(key, "tid"))
        parser->thread.tid = id_in(text, sent.of[LABEL_NUMBER]);
    else if (text_equal(key, "process") && value)
        parser->thread.process_name = value;
    else if (text_equal(key, "thread"))
        parser->thread.name = value;
    else if (value && parser->attributes.size < STRING_SIZE_LIMIT)
        label_set_add(&parser->attributes, key, text);
    if (text_equal(key, "guest")) {
        parser->has_several_guests |= parser->guest && parser->guest != value;
        parser->guest = value;
    }
}

static void read_sample(struct pprof_parser *parser, struct cursor body)
{
    bool is_malformed = false;

    parser->frames.count = parser->values.count = parser->attributes.size = 0;
    parser->thread = (struct foreign_thread){.process_name = parser->program};
    for (struct pprof_field field; pprof_next_field(&body, &field);) {
        struct cursor *list = &field.body;

        if (field.number == SAMPLE_LABEL)
            read_label(parser, field.body);
        while (field.number == SAMPLE_LOCATION && cursor_left(list) &&
               parser->frames.count <= STACK_DEPTH_LIMIT)
            pprof_tables_add_frames(&parser->tables, cursor_uleb(list), &parser->frames);
        while (field.number == SAMPLE_VALUE && cursor_left(list) &&
               parser->values.count <= parser->types.count)
            ARRAY_PUSH(&parser->values, cursor_uleb(list));
        is_malformed |= list->failed;
    }
    if (is_malformed || body.failed || parser->values.count != parser->types.count)
        pprof_tables_fault(&parser->tables, "a sample does not have one value for each type");
    parser->tables.expanded += parser->frames.count * sizeof(*parser->frames.items);
    parser->thread.name = parser->thread.name ?: parser->thread.process_name;
}

static uint64_t count_of(const struct pprof_parser *parser, const struct pprof_type *type,
                         uint64_t value)
{
    const struct foreign_event *event = &parser->profile->events.items[type->event];

    if (parser->count_type != NO_TYPE)
        return parser->values.items[parser->count_type];
    if (event->kind == KIND(USED) && event->period > 1)
        return scaled(value, type->scale) / event->period;
    return parser->types.count == 1 && is_text(parser, type->unit, "count") ? value : 1;
}

static bool add_sample(struct pprof_parser *parser, struct error *error)
{
    struct foreign_profile *profile = parser->profile;
    struct foreign_sample sample = {
        .thread = foreign_add_thread(profile, parser->thread),
        .attributes = foreign_add_text(profile, span_of(buffer_text(&parser->attributes))),
    };

    for (size_t i = 0; i < parser->values.count; i++) {
        const struct pprof_type *type = &parser->types.items[i];
        uint64_t value = parser->values.items[i];

        if ((int64_t)value < 0) {
            error_set(error, "it has negative values, as a difference of profiles does");
            return error_remedy(error,
                                "compare the two profiles themselves: report AFTER --base BEFORE");
        }
        if (!value || !type->scale)
            continue;
        parser->tables.expanded += parser->frames.count * sizeof(*parser->frames.items);
        sample.event = type->event;
        sample.weight = scaled(value, type->scale);
        sample.count = count_of(parser, type, value) ?: 1;
        if (!foreign_add_sample(profile, sample, &parser->frames, error))
            return false;
    }
    return foreign_check_size(profile, 0, error);
}

static bool read_samples(struct pprof_parser *parser, struct cursor message, struct error *error)
{
    AUTO(progress) struct progress_line progress = {0};
    size_t count = 0;

    for (struct pprof_field field; !parser->tables.fault && pprof_next_field(&message, &field);) {
        if (field.number != PROFILE_SAMPLE)
            continue;
        read_sample(parser, field.body);
        if (!pprof_tables_check_expansion(&parser->tables, message.size, error) ||
            (!parser->tables.fault && !add_sample(parser, error)))
            return false;
        if (count++ % KIB == 0)
            progress_of_reading(&progress, parser->profile->name, message.at, message.size);
    }
    return true;
}

static bool read_profile(struct pprof_parser *parser, struct cursor message, struct error *error)
{
    struct foreign_profile *profile = parser->profile;
    struct pprof_tables *tables = &parser->tables;
    struct pprof_numbers header = pprof_tables_numbers(tables, message);

    if (!pprof_tables_read(tables, message, error) || !read_header(parser, message, &header, error))
        return false;

    AUTO_FREE char *program = text_copy(
        tables->mappings.count ? foreign_text(profile, tables->mappings.items->path) : "");

    if (*program != '<' && *program != '[') /* as "<string>" and "[vdso]" are no programs */
        parser->program = foreign_add_text(profile, span_of(text_basename(program)));
    if (!read_samples(parser, message, error))
        return false;
    if (tables->fault) {
        error_set(error, "%s", tables->fault);
        return error_remedy(error, "copy or fetch it again; several profiles are named one by one");
    }
    profile->hostname = parser->has_several_guests ? 0 : parser->guest;
    if (tables->unnamed_locations > tables->location_ends.count / 2)
        ARRAY_PUSH(&profile->notes, text_copy("most functions have no names; 'pprof -proto PROGRAM "
                                              "FILE' writes a profile that has them"));
    return true;
}

bool pprof_parse(struct input *input, struct foreign_profile *profile, struct error *error)
{
    AUTO(pprof_parser)
    struct pprof_parser parser = {profile, {.profile = profile}, .count_type = NO_TYPE};

    profile->format = "pprof";
    return input_fill_all(input, SIZE_LIMIT, "a pprof profile", error) &&
           (read_profile(&parser, input_waiting(input), error) ||
            error_prefix(error, "cannot read the pprof profile in %s", input->name));
}
