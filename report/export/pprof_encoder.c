/* The entries of a message's lists may come in any order, so each is written when first needed. */
#include "report/export/pprof_encoder.h"

#include "common/text.h"
#include "report/export/protobuf_writer.h"

/* The numbers of the fields in pprof's profile.proto. */
/* clang-format off */
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
       PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_PERIOD_TYPE, PROFILE_PERIOD,
       PROFILE_COMMENT, PROFILE_DEFAULT_TYPE };
enum { PAIR_FIRST = 1, PAIR_SECOND }; /* a type and its unit, or the key of a label and its text */
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS,
       MAPPING_HAS_FILES, MAPPING_HAS_LINES, MAPPING_HAS_INLINED };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_SYSTEM_NAME, FUNCTION_FILE, FUNCTION_START_LINE };
/* clang-format on */

struct pprof_encoder {
    const struct flat_profile *flat;
    struct flat_numbers *numbers;
    struct buffer *out;
    size_t depth_limit;
};

static uint32_t string_of(struct pprof_encoder *encoder, uint32_t text)
{
    uint32_t number = text;

    if (renumber(&encoder->numbers->strings, &number))
        protobuf_text(encoder->out, PROFILE_STRING, flat_text(encoder->flat, text));
    return number;
}

static uint32_t literal_of(struct pprof_encoder *encoder, const char *text)
{
    protobuf_text(encoder->out, PROFILE_STRING, text);
    return ++encoder->numbers->strings.count;
}

static uint32_t function_of(struct pprof_encoder *encoder, uint32_t number)
{
    const struct flat_function *function = intern_key(&encoder->flat->functions, number);
    struct buffer *out = encoder->out;

    if (!renumber(&encoder->numbers->functions, &number))
        return number;

    uint32_t name = string_of(encoder, function->name);
    uint32_t raw_name = string_of(encoder, function->raw_name);
    uint32_t file = string_of(encoder, function->file);
    size_t start = protobuf_begin(out, PROFILE_FUNCTION);

    protobuf_number(out, FUNCTION_ID, number);
    protobuf_number(out, FUNCTION_NAME, name);
    protobuf_number(out, FUNCTION_SYSTEM_NAME, raw_name);
    protobuf_number(out, FUNCTION_FILE, file);
    protobuf_number(out, FUNCTION_START_LINE, function->start_line);
    protobuf_end(out, start);
    return number;
}

static void put_location(void *context, const struct flat_location *location, uint32_t number)
{
    struct pprof_encoder *encoder = context;
    struct buffer *out = encoder->out;
    uint32_t mapping = location->module;
    const struct flat_line *known = &encoder->flat->lines.items[location->first_line];
    struct flat_line lines[INLINE_DEPTH_LIMIT];
    size_t line_count = location->line_count;

    renumber(&encoder->numbers->modules, &mapping);
    for (size_t i = 0; i < line_count; i++)
        lines[i] = (struct flat_line){function_of(encoder, known[i].function), known[i].line};

    size_t start = protobuf_begin(out, PROFILE_LOCATION);

    protobuf_number(out, LOCATION_ID, number);
    protobuf_number(out, LOCATION_MAPPING, mapping);
    protobuf_number(out, LOCATION_ADDRESS, location->address);
    flat_put_lines(lines, line_count, LOCATION_LINE, out);
    protobuf_end(out, start);
}

static void put_pair(struct buffer *out, unsigned field, uint32_t first, uint32_t second)
{
    size_t start = protobuf_begin(out, field);

    protobuf_number(out, PAIR_FIRST, first);
    protobuf_number(out, PAIR_SECOND, second);
    protobuf_end(out, start);
}

static void put_sample(struct pprof_encoder *encoder, const struct flat_sample *sample,
                       size_t column, size_t column_count)
{
    struct buffer *out = encoder->out;
    size_t label_count;
    const struct flat_label *labels = flat_label_set(encoder->flat, sample->labels, &label_count);
    struct location_list locations =
        flat_list_locations(encoder->flat, encoder->numbers, sample->stack, encoder->depth_limit,
                            put_location, encoder);

    for (size_t i = 0; i < label_count; i++) {
        string_of(encoder, labels[i].key);
        string_of(encoder, labels[i].value);
    }

    size_t start = protobuf_begin(out, PROFILE_SAMPLE);

    protobuf_bytes(out, SAMPLE_LOCATIONS, encoder->numbers->lists.bytes + locations.offset,
                   locations.size);

    size_t list = protobuf_begin(out, SAMPLE_VALUES);

    protobuf_varint(out, sample->count);
    for (size_t i = 0; i < column_count; i++)
        protobuf_varint(out, i == column ? sample->weight : 0);
    protobuf_end(out, list);
    for (size_t i = 0; i < label_count; i++)
        put_pair(out, SAMPLE_LABEL, string_of(encoder, labels[i].key),
                 string_of(encoder, labels[i].value));
    protobuf_end(out, start);
}

/* Addresses are those in the files, so every mapping starts at 0. */
static void put_mapping(struct pprof_encoder *encoder, uint32_t id,
                        const struct flat_module *module)
{
    struct buffer *out = encoder->out;
    uint32_t path = string_of(encoder, module->path);
    uint32_t build_id = string_of(encoder, module->build_id);
    size_t start = protobuf_begin(out, PROFILE_MAPPING);

    protobuf_number(out, MAPPING_ID, id);
    protobuf_number(out, MAPPING_LIMIT, module->end);
    protobuf_number(out, MAPPING_FILE, path);
    protobuf_number(out, MAPPING_BUILD_ID, build_id);
    protobuf_number(out, MAPPING_HAS_FUNCTIONS, true);
    for (unsigned field = MAPPING_HAS_FILES; field <= MAPPING_HAS_INLINED; field++)
        protobuf_number(out, field, module->has_lines);
    protobuf_end(out, start);
}

/* Readers take the first for the main program. */
static void put_mappings(struct pprof_encoder *encoder)
{
    const struct flat_profile *flat = encoder->flat;

    for (int programs = 1; programs >= 0; programs--) {
        for (size_t i = 1; i < flat->modules.count; i++) {
            const char *path = flat_text(flat, flat->modules.items[i].path);
            uint32_t id = encoder->numbers->modules.numbers[i];

            if (id && (*path == '/' && !strstr(text_basename(path), ".so")) == programs)
                put_mapping(encoder, id, &flat->modules.items[i]);
        }
    }
}

static void put_type(struct pprof_encoder *encoder, unsigned field, uint32_t name, uint32_t unit)
{
    name = string_of(encoder, name);
    put_pair(encoder->out, field, name, string_of(encoder, unit));
}

static void put_header(struct pprof_encoder *encoder, const struct flat_series *series,
                       size_t series_count)
{
    struct buffer *out = encoder->out;

    protobuf_text(out, PROFILE_STRING, "");

    uint32_t samples = literal_of(encoder, "samples");

    put_pair(out, PROFILE_SAMPLE_TYPE, samples, literal_of(encoder, "count"));
    for (size_t i = 0; i < series_count; i++)
        put_type(encoder, PROFILE_SAMPLE_TYPE, series[i].type.name, series[i].type.unit);
    put_type(encoder, PROFILE_PERIOD_TYPE, series->type.period_name, series->type.unit);
    protobuf_number(out, PROFILE_PERIOD, series->type.period);
    protobuf_number(out, PROFILE_DEFAULT_TYPE, string_of(encoder, series->type.name));
    protobuf_number(out, PROFILE_TIME, encoder->flat->start);
    protobuf_number(out, PROFILE_DURATION, encoder->flat->duration);
    ARRAY_EACH (comment, &encoder->flat->comments)
        protobuf_number(out, PROFILE_COMMENT, string_of(encoder, *comment));
}

void pprof_encode(const struct flat_profile *flat, struct flat_part *part, size_t series_count,
                  struct buffer *out)
{
    AUTO(flat_numbers) struct flat_numbers numbers = flat_numbers_of(flat);
    struct pprof_encoder encoder = {flat, &numbers, out, part->limits.depth};

    buffer_reserve(out, flat_expected_size(flat));
    put_header(&encoder, &flat->series.items[part->next.series], series_count);
    for (size_t column = 0; column < series_count; column++) {
        for (const struct flat_sample *sample; (sample = flat_part_take(flat, part, out->size));)
            put_sample(&encoder, sample, column, series_count);
        if (!flat_part_end_series(flat, part))
            break;
    }
    put_mappings(&encoder);
}
