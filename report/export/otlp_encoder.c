/* Entries refer to each other by their places in the dictionary's tables, which all start at 0. */
#include "report/export/otlp_encoder.h"

#include "common/text.h"
#include "report/export/protobuf_writer.h"

#define TRACE_ID_SIZE 16
#define SPAN_ID_SIZE 8

/* The numbers of the fields in opentelemetry-proto 1.10 and 1.11. Earlier ones have others. */
/* clang-format off */
enum { DATA_RESOURCE_PROFILES = 1, DATA_DICTIONARY };
enum { TABLE_MAPPING = 1, TABLE_LOCATION, TABLE_FUNCTION, TABLE_LINK, TABLE_STRING, TABLE_ATTRIBUTE,
       TABLE_STACK };
enum { RESOURCE_PROFILES_RESOURCE = 1, RESOURCE_PROFILES_SCOPE_PROFILES };
enum { RESOURCE_ATTRIBUTE = 1 };
enum { SCOPE_PROFILES_SCOPE = 1, SCOPE_PROFILES_PROFILE };
enum { SCOPE_NAME = 1 };
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_TIME, PROFILE_DURATION, PROFILE_PERIOD_TYPE,
       PROFILE_PERIOD };
enum { TYPE_NAME = 1, TYPE_UNIT };
enum { SAMPLE_STACK = 1, SAMPLE_ATTRIBUTES, SAMPLE_VALUES = 4 };
enum { STACK_LOCATIONS = 1 };
enum { MAPPING_LIMIT = 2, MAPPING_FILE = 4, MAPPING_ATTRIBUTES };
enum { LOCATION_MAPPING = 1, LOCATION_ADDRESS, LOCATION_LINE, LOCATION_ATTRIBUTES };
enum { FUNCTION_NAME = 1, FUNCTION_SYSTEM_NAME, FUNCTION_FILE, FUNCTION_START_LINE };
enum { LINK_TRACE_ID = 1, LINK_SPAN_ID };
enum { ATTRIBUTE_KEY = 1, ATTRIBUTE_VALUE };
enum { VALUE_TEXT = 1, VALUE_NUMBER = 3 };
/* clang-format on */

/* The semantic conventions' words for the kinds of frame that they know. */
static const struct {
    const char *kind, *type;
} frame_types[] = {
    {"native", "native"},       {"runtime", "native"}, {"kernel", "kernel"},
    {"guest_kernel", "kernel"}, {"python", "cpython"}, {"java", "jvm"},
    {"javascript", "v8js"},     {"php", "php"},        {"ruby", "ruby"},
    {"dotnet", "dotnet"},
};

struct otlp_encoder {
    const struct flat_profile *flat;
    struct flat_numbers numbers;
    struct renumbering stacks;
    uint32_t *frame_types;           /* the attribute of each kind, by the number of its name */
    struct intern attributes, words; /* the first as they are written; see word_of() */
    ARRAY(uint32_t) word_numbers;
    struct buffer dictionary, profiles;
};

static void otlp_encoder_auto(struct otlp_encoder *encoder)
{
    flat_numbers_auto(&encoder->numbers);
    free(encoder->stacks.numbers);
    free(encoder->frame_types);
    intern_release(&encoder->attributes);
    intern_release(&encoder->words);
    ARRAY_RELEASE(&encoder->word_numbers);
    buffer_release(&encoder->dictionary);
    buffer_release(&encoder->profiles);
}

static uint32_t string_of(struct otlp_encoder *encoder, uint32_t text)
{
    uint32_t number = text;

    if (renumber(&encoder->numbers.strings, &number))
        protobuf_text(&encoder->dictionary, TABLE_STRING, flat_text(encoder->flat, text));
    return number;
}

/* The same for a text that the flat profile need not have. */
static uint32_t word_of(struct otlp_encoder *encoder, const char *word)
{
    uint32_t text = intern_find(&encoder->flat->strings, word, strlen(word));

    if (text != INTERN_NONE)
        return string_of(encoder, text);

    uint32_t number = intern_add_text(&encoder->words, word);

    if (number == encoder->word_numbers.count) {
        protobuf_text(&encoder->dictionary, TABLE_STRING, word);
        ARRAY_PUSH(&encoder->word_numbers, ++encoder->numbers.strings.count);
    }
    return encoder->word_numbers.items[number];
}

/* Without a text, it is the number. */
static void put_value(struct buffer *out, const char *text, uint32_t number)
{
    size_t start = protobuf_begin(out, ATTRIBUTE_VALUE);

    if (text) {
        protobuf_text(out, VALUE_TEXT, text);
    } else {
        protobuf_tag(out, VALUE_NUMBER, WIRE_VARINT);
        protobuf_varint(out, number);
    }
    protobuf_end(out, start);
}

static const char *label_text(const struct otlp_encoder *encoder, const struct flat_label *label)
{
    return label->is_number ? NULL : flat_text(encoder->flat, label->value);
}

/* It is written to learn whether it is new, and taken back if not. */
static uint32_t attribute_of(struct otlp_encoder *encoder, uint32_t key, const char *text,
                             uint32_t number)
{
    struct buffer *out = &encoder->dictionary;
    size_t before = out->size, start = protobuf_begin(out, TABLE_ATTRIBUTE);
    bool is_new;

    protobuf_number(out, ATTRIBUTE_KEY, key);
    put_value(out, text, number);
    protobuf_end(out, start);

    uint32_t place =
        1 + intern_add(&encoder->attributes, out->bytes + before, out->size - before, &is_new);

    out->size = is_new ? out->size : before;
    return place;
}

static void put_list(struct buffer *out, unsigned field, const uint32_t *numbers, size_t count)
{
    if (!count)
        return;

    size_t start = protobuf_begin(out, field);

    for (size_t i = 0; i < count; i++)
        protobuf_varint(out, numbers[i]);
    protobuf_end(out, start);
}

static uint32_t mapping_of(struct otlp_encoder *encoder, uint32_t number)
{
    const struct flat_module *module = &encoder->flat->modules.items[number];
    struct buffer *out = &encoder->dictionary;

    if (!renumber(&encoder->numbers.modules, &number))
        return number;

    uint32_t path = string_of(encoder, module->path), build_id = 0;

    if (module->build_id)
        build_id = attribute_of(encoder, word_of(encoder, "process.executable.build_id.gnu"),
                                flat_text(encoder->flat, module->build_id), 0);

    size_t start = protobuf_begin(out, TABLE_MAPPING);

    protobuf_number(out, MAPPING_LIMIT, module->end);
    protobuf_number(out, MAPPING_FILE, path);
    put_list(out, MAPPING_ATTRIBUTES, &build_id, build_id != 0);
    protobuf_end(out, start);
    return number;
}

static uint32_t function_of(struct otlp_encoder *encoder, uint32_t number)
{
    const struct flat_function *function = intern_key(&encoder->flat->functions, number);
    uint32_t fields[] = {function->name, function->raw_name, function->file, function->start_line};

    if (!renumber(&encoder->numbers.functions, &number))
        return number;
    for (unsigned field = FUNCTION_NAME; field <= FUNCTION_FILE; field++)
        fields[field - 1] = string_of(encoder, fields[field - 1]);

    size_t start = protobuf_begin(&encoder->dictionary, TABLE_FUNCTION);

    for (unsigned field = FUNCTION_NAME; field <= FUNCTION_START_LINE; field++)
        protobuf_number(&encoder->dictionary, field, fields[field - 1]);
    protobuf_end(&encoder->dictionary, start);
    return number;
}

/* The attribute that tells it, or 0. */
static uint32_t frame_type_of(struct otlp_encoder *encoder, uint32_t kind)
{
    uint32_t *known = &encoder->frame_types[kind];

    TABLE_EACH (row, frame_types)
        if (!*known && text_equal(row->kind, flat_text(encoder->flat, kind)))
            *known = attribute_of(encoder, word_of(encoder, "profile.frame.type"), row->type, 0);
    return *known;
}

static void put_location(void *context, const struct flat_location *location,
                         UNUSED uint32_t number)
{
    struct otlp_encoder *encoder = context;
    struct buffer *out = &encoder->dictionary;
    uint32_t mapping = mapping_of(encoder, location->module);
    uint32_t type = frame_type_of(encoder, location->kind);
    const struct flat_line *known = &encoder->flat->lines.items[location->first_line];
    struct flat_line lines[INLINE_DEPTH_LIMIT];
    size_t line_count = location->line_count;

    for (size_t i = 0; i < line_count; i++)
        lines[i] = (struct flat_line){function_of(encoder, known[i].function), known[i].line};

    size_t start = protobuf_begin(out, TABLE_LOCATION);

    protobuf_number(out, LOCATION_MAPPING, mapping);
    protobuf_number(out, LOCATION_ADDRESS, location->address);
    put_list(out, LOCATION_ATTRIBUTES, &type, type != 0);
    flat_put_lines(lines, line_count, LOCATION_LINE, out);
    protobuf_end(out, start);
}

static uint32_t stack_of(struct otlp_encoder *encoder, uint32_t stack, size_t depth_limit)
{
    uint32_t number = stack;

    if (!renumber(&encoder->stacks, &number))
        return number;

    struct location_list locations = flat_list_locations(encoder->flat, &encoder->numbers, stack,
                                                         depth_limit, put_location, encoder);
    size_t start = protobuf_begin(&encoder->dictionary, TABLE_STACK);

    protobuf_bytes(&encoder->dictionary, STACK_LOCATIONS,
                   encoder->numbers.lists.bytes + locations.offset, locations.size);
    protobuf_end(&encoder->dictionary, start);
    return number;
}

static void put_sample(struct otlp_encoder *encoder, const struct flat_sample *sample,
                       size_t depth_limit)
{
    struct buffer *out = &encoder->profiles;
    uint32_t attributes[FLAT_LABEL_LIMIT];
    size_t count, start = protobuf_begin(out, PROFILE_SAMPLE);
    const struct flat_label *labels = flat_label_set(encoder->flat, sample->labels, &count);

    for (size_t i = 0; i < count; i++)
        attributes[i] = attribute_of(encoder, string_of(encoder, labels[i].key),
                                     label_text(encoder, &labels[i]), labels[i].value);
    protobuf_number(out, SAMPLE_STACK, stack_of(encoder, sample->stack, depth_limit));
    put_list(out, SAMPLE_ATTRIBUTES, attributes, count);

    size_t values = protobuf_begin(out, SAMPLE_VALUES);

    protobuf_varint(out, sample->weight);
    protobuf_end(out, values);
    protobuf_end(out, start);
}

static void put_type(struct otlp_encoder *encoder, unsigned field, uint32_t name, uint32_t unit)
{
    size_t start = protobuf_begin(&encoder->profiles, field);

    protobuf_number(&encoder->profiles, TYPE_NAME, string_of(encoder, name));
    protobuf_number(&encoder->profiles, TYPE_UNIT, string_of(encoder, unit));
    protobuf_end(&encoder->profiles, start);
}

static const struct flat_sample *take_sample(struct otlp_encoder *encoder, struct flat_part *part)
{
    return flat_part_take(encoder->flat, part, encoder->dictionary.size + encoder->profiles.size);
}

static void put_profile(struct otlp_encoder *encoder, struct flat_part *part,
                        const struct flat_sample *first)
{
    const struct flat_type *type = &encoder->flat->series.items[part->next.series].type;
    struct buffer *out = &encoder->profiles;
    size_t start = protobuf_begin(out, SCOPE_PROFILES_PROFILE);

    put_type(encoder, PROFILE_SAMPLE_TYPE, type->name, type->unit);
    for (const struct flat_sample *sample = first; sample; sample = take_sample(encoder, part))
        put_sample(encoder, sample, part->limits.depth);
    protobuf_tag(out, PROFILE_TIME, WIRE_FIXED64);
    buffer_append(out, &encoder->flat->start, sizeof(uint64_t));
    protobuf_number(out, PROFILE_DURATION, encoder->flat->duration);
    put_type(encoder, PROFILE_PERIOD_TYPE, type->period_name, type->unit);
    protobuf_number(out, PROFILE_PERIOD, type->period);
    protobuf_end(out, start);
}

static void put_resource(struct otlp_encoder *encoder, uint32_t label_set)
{
    struct buffer *out = &encoder->profiles;
    size_t count, start = protobuf_begin(out, RESOURCE_PROFILES_RESOURCE);
    const struct flat_label *labels = flat_label_set(encoder->flat, label_set, &count);

    for (const struct flat_label *label = labels; label < labels + count; label++) {
        size_t attribute = protobuf_begin(out, RESOURCE_ATTRIBUTE);

        protobuf_text(out, ATTRIBUTE_KEY, flat_text(encoder->flat, label->key));
        put_value(out, label_text(encoder, label), label->value);
        protobuf_end(out, attribute);
    }
    protobuf_end(out, start);
}

static void put_series(struct otlp_encoder *encoder, struct flat_part *part)
{
    const struct flat_sample *first = take_sample(encoder, part);
    struct buffer *out = &encoder->profiles;

    if (!first)
        return;

    size_t start = protobuf_begin(out, DATA_RESOURCE_PROFILES);

    put_resource(encoder, encoder->flat->series.items[part->next.series].type.labels);

    size_t scope_profiles = protobuf_begin(out, RESOURCE_PROFILES_SCOPE_PROFILES);
    size_t scope = protobuf_begin(out, SCOPE_PROFILES_SCOPE);

    protobuf_text(out, SCOPE_NAME, "virtprof");
    protobuf_end(out, scope);
    put_profile(encoder, part, first);
    protobuf_end(out, scope_profiles);
    protobuf_end(out, start);
}

static void put_zero_entries(struct buffer *out)
{
    static const uint8_t zeros[TRACE_ID_SIZE];

    for (unsigned table = TABLE_MAPPING; table <= TABLE_STACK; table++)
        if (table != TABLE_LINK)
            protobuf_text(out, table, "");

    size_t link = protobuf_begin(out, TABLE_LINK);

    protobuf_bytes(out, LINK_TRACE_ID, zeros, TRACE_ID_SIZE);
    protobuf_bytes(out, LINK_SPAN_ID, zeros, SPAN_ID_SIZE);
    protobuf_end(out, link);
}

void otlp_encode(const struct flat_profile *flat, struct flat_part *part, struct buffer *out)
{
    AUTO(otlp_encoder)
    struct otlp_encoder encoder = {
        .flat = flat,
        .numbers = flat_numbers_of(flat),
        .stacks.numbers = allocate(flat->stacks.count, sizeof(uint32_t)),
        .frame_types = allocate(flat->strings.count, sizeof(uint32_t)),
    };

    buffer_reserve(&encoder.dictionary, flat_expected_size(flat));
    buffer_reserve(out, flat_expected_size(flat));
    put_zero_entries(&encoder.dictionary);
    while (part->next.series < flat->series.count) {
        put_series(&encoder, part);
        if (!flat_part_end_series(flat, part))
            break;
    }
    protobuf_bytes(out, DATA_DICTIONARY, encoder.dictionary.bytes, encoder.dictionary.size);
    buffer_append(out, encoder.profiles.bytes, encoder.profiles.size);
}
