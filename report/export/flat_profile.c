#include "report/export/flat_profile.h"

#include "common/text.h"
#include "report/analysis/view.h"
#include "report/export/protobuf_writer.h"

#include <ctype.h>
#include <string.h>

#define BYTES_FOR_A_STACK 24

struct flat_profile *flat_profile_new(int64_t start, int64_t duration)
{
    struct flat_profile *flat = NEW(struct flat_profile);
    struct intern *tables[] = {&flat->strings, &flat->functions, &flat->label_sets,
                               &flat->module_keys};

    flat->start = start;
    flat->duration = duration;
    TABLE_EACH (table, tables)
        intern_add_text(*table, "");
    ARRAY_PUSH(&flat->modules, (struct flat_module){0});
    ARRAY_PUSH(&flat->locations, (struct flat_location){0});
    ARRAY_PUSH(&flat->stacks, (struct flat_stack){0});
    flat->truncated = flat_add_marker(flat, TRUNCATED_FRAME);
    return flat;
}

void flat_profile_free(struct flat_profile *flat)
{
    if (!flat)
        return;

    struct intern *tables[] = {&flat->strings, &flat->functions, &flat->label_sets,
                               &flat->module_keys, &flat->series_keys};

    TABLE_EACH (table, tables)
        intern_release(*table);
    ARRAY_EACH (series, &flat->series)
        free(series->samples.items);
    free(flat->series.items);
    free(flat->modules.items);
    free(flat->comments.items);
    free(flat->lines.items);
    free(flat->locations.items);
    free(flat->stacks.items);
    pair_table_release(&flat->marker_keys);
    pair_table_release(&flat->stack_keys);
    pair_table_release(&flat->sample_keys);
    free(flat);
}

void flat_reserve(struct flat_profile *flat, size_t function_count, size_t text_size)
{
    intern_reserve(&flat->strings, function_count, text_size);
    intern_reserve(&flat->functions, function_count, function_count * sizeof(struct flat_function));
    ARRAY_RESERVE(&flat->locations, function_count);
    ARRAY_RESERVE(&flat->lines, function_count);
}

uint32_t flat_add_text(struct flat_profile *flat, const char *text)
{
    size_t plain = 0;

    if (!text || !*text)
        return 0;
    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    if (!text[plain])
        return intern_add(&flat->strings, text, plain, NULL);

    AUTO_FREE char *printable = text_printable(text);

    return intern_add_text(&flat->strings, printable);
}

char *identifier_of(const char *text)
{
    char *name = text_format("%s%s", !*text || isdigit((uint8_t)*text) ? "_" : "", text);

    for (char *at = name; *at; at++)
        *at = isascii(*at) && isalnum((uint8_t)*at) ? *at : '_';
    return name;
}

uint32_t flat_add_module(struct flat_profile *flat, const char *path, const uint8_t *build_id,
                         size_t build_id_size)
{
    char digits[2 * BUILD_ID_LIMIT + 1] = "";

    for (size_t i = 0; i < 2 * MIN(build_id_size, BUILD_ID_LIMIT); i++)
        digits[i] = "0123456789abcdef"[build_id[i / 2] >> (i % 2 ? 0 : 4) & 0xf];

    uint32_t key[] = {flat_add_text(flat, *path ? path : UNKNOWN_FRAME),
                      flat_add_text(flat, digits)};
    uint32_t number = intern_add(&flat->module_keys, key, sizeof(key), NULL);

    if (number == flat->modules.count)
        ARRAY_PUSH(&flat->modules, (struct flat_module){.path = key[0], .build_id = key[1]});
    return number;
}

uint32_t flat_add_function(struct flat_profile *flat, struct flat_function function)
{
    return intern_add(&flat->functions, &function, sizeof(function), NULL);
}

uint32_t flat_append_location(struct flat_profile *flat, struct flat_location location)
{
    const struct flat_location *before = &flat->locations.items[flat->locations.count - 1];
    struct flat_module *module = &flat->modules.items[location.module];

    location.first_line = before->first_line + before->line_count;
    location.line_count = flat->lines.count - location.first_line;
    module->end = MAX(module->end, MIN(location.address, UINT64_MAX - 1) + 1);
    module->has_lines |= flat->lines.items[location.first_line].line != 0;
    ARRAY_PUSH(&flat->locations, location);
    return flat->locations.count - 1;
}

uint32_t flat_add_marker(struct flat_profile *flat, const char *name)
{
    struct flat_function function = {.name = flat_add_text(flat, name)};
    uint32_t number = pair_table_add(&flat->marker_keys, function.name, 0, flat->locations.count);

    if (number < flat->locations.count)
        return number;
    ARRAY_PUSH(&flat->lines, (struct flat_line){.function = flat_add_function(flat, function)});
    return flat_append_location(flat, (struct flat_location){0});
}

uint32_t flat_add_stack(struct flat_profile *flat, uint32_t location, uint32_t caller)
{
    uint32_t number = pair_table_add(&flat->stack_keys, location, caller, flat->stacks.count);

    return number < flat->stacks.count ? number : flat_append_stack(flat, location, caller);
}

static void add_label(struct flat_labels *labels, struct flat_label label)
{
    for (size_t i = 0; i < labels->count; i++)
        if (labels->items[i].key == label.key)
            return;
    if (label.key && labels->count < FLAT_LABEL_LIMIT)
        labels->items[labels->count++] = label;
}

void flat_labels_add(struct flat_profile *flat, struct flat_labels *labels, const char *key,
                     const char *value)
{
    if (!value || !*value)
        return;

    struct flat_label label = {.key = flat_add_text(flat, key)};

    label.value = flat_add_text(flat, value);
    add_label(labels, label);
}

void flat_labels_add_number(struct flat_profile *flat, struct flat_labels *labels, const char *key,
                            uint32_t number)
{
    add_label(labels, (struct flat_label){flat_add_text(flat, key), number, true});
}

uint32_t flat_add_label_set(struct flat_profile *flat, const struct flat_labels *labels)
{
    return intern_add(&flat->label_sets, labels->items, labels->count * sizeof(*labels->items),
                      NULL);
}

const struct flat_label *flat_label_set(const struct flat_profile *flat, uint32_t set,
                                        size_t *count)
{
    *count = intern_key_size(&flat->label_sets, set) / sizeof(struct flat_label);
    return intern_key(&flat->label_sets, set);
}

uint32_t flat_add_series(struct flat_profile *flat, struct flat_type type)
{
    uint32_t number = intern_add(&flat->series_keys, &type, sizeof(type), NULL);

    if (number == flat->series.count)
        ARRAY_PUSH(&flat->series, (struct flat_series){.type = type});
    return number;
}

void flat_add_sample(struct flat_profile *flat, uint32_t series, struct flat_sample sample)
{
    __typeof__(flat->series.items->samples) *samples = &flat->series.items[series].samples;

    sample.stack = sample.stack ?: flat_add_stack(flat, flat_add_marker(flat, UNKNOWN_FRAME), 0);

    /* Most stacks have one sample, so only the others are in the table. */
    uint32_t *first = &flat->stacks.items[sample.stack].first_sample, place = *first - 1;

    if (!*first)
        place = (*first = samples->count + 1) - 1;
    else if (place >= samples->count || samples->items[place].stack != sample.stack ||
             samples->items[place].labels != sample.labels)
        place = pair_table_add(&flat->sample_keys, (uint64_t)series << 32 | sample.stack,
                               sample.labels, samples->count + 1) -
                1;
    if (place == samples->count) {
        ARRAY_PUSH(samples, sample);
        return;
    }
    samples->items[place].count += sample.count;
    samples->items[place].weight += sample.weight;
}

static bool has_samples_left(const struct flat_profile *flat, const struct flat_part *part)
{
    return part->next.sample < flat->series.items[part->next.series].samples.count;
}

const struct flat_sample *flat_part_take(const struct flat_profile *flat, struct flat_part *part,
                                         size_t size)
{
    bool is_full = size >= (part->limits.size ?: SIZE_MAX) ||
                   part->entries >= (part->limits.samples ?: SIZE_MAX);

    if (!has_samples_left(flat, part) || (part->entries && is_full))
        return NULL;

    const struct flat_sample *sample =
        &flat->series.items[part->next.series].samples.items[part->next.sample++];

    part->entries++;
    part->count += sample->count;
    return sample;
}

bool flat_part_end_series(const struct flat_profile *flat, struct flat_part *part)
{
    if (has_samples_left(flat, part))
        return false;
    part->next = (struct flat_position){.series = part->next.series + 1};
    return true;
}

static inline void list_location(const struct flat_profile *flat, struct flat_numbers *numbers,
                                 uint32_t location, location_writer *write, void *encoder)
{
    uint32_t number = location;

    if (renumber(&numbers->locations, &number))
        write(encoder, &flat->locations.items[location], number);
    protobuf_varint(&numbers->lists, number);
}

struct location_list flat_list_locations(const struct flat_profile *flat,
                                         struct flat_numbers *numbers, uint32_t stack,
                                         size_t depth_limit, location_writer *write, void *encoder)
{
    const struct flat_stack *stacks = flat->stacks.items;
    struct location_list *known = numbers->stacks;
    struct buffer *lists = &numbers->lists;
    size_t start = lists->size;
    uint32_t at = stack;

    if (depth_limit && stacks[stack].depth > depth_limit) {
        for (size_t depth = 1; depth < depth_limit; depth++, at = stacks[at].caller)
            list_location(flat, numbers, stacks[at].location, write, encoder);
        list_location(flat, numbers, flat->truncated, write, encoder);
        return (struct location_list){start, lists->size - start};
    }
    for (; at && !known[at].size; at = stacks[at].caller) {
        known[at].offset = lists->size;
        list_location(flat, numbers, stacks[at].location, write, encoder);
    }
    if (at != stack) {
        uint8_t *room = buffer_reserve(lists, known[at].size);

        memcpy(room, lists->bytes + known[at].offset, known[at].size);
        lists->size += known[at].size;
    }
    for (uint32_t added = stack; added != at; added = stacks[added].caller)
        known[added].size = lists->size - known[added].offset;
    return known[stack];
}

void flat_put_lines(const struct flat_line *lines, size_t count, unsigned field, struct buffer *out)
{
    enum {
        LINE_FUNCTION = 1,
        LINE_NUMBER
    };

    for (size_t i = 0; i < count; i++) {
        size_t start = protobuf_begin(out, field);

        protobuf_number(out, LINE_FUNCTION, lines[i].function);
        protobuf_number(out, LINE_NUMBER, lines[i].line);
        protobuf_end(out, start);
    }
}

static struct renumbering renumbering_of(size_t count)
{
    return (struct renumbering){.numbers = allocate(count, sizeof(uint32_t))};
}

size_t flat_expected_size(const struct flat_profile *flat)
{
    return MIN(flat->stacks.count * BYTES_FOR_A_STACK, 2 * MIB);
}

struct flat_numbers flat_numbers_of(const struct flat_profile *flat)
{
    struct flat_numbers numbers = {
        renumbering_of(flat->strings.count), renumbering_of(flat->modules.count),
        renumbering_of(flat->functions.count), renumbering_of(flat->locations.count),
        .stacks = allocate(flat->stacks.count, sizeof(struct location_list))};

    buffer_reserve(&numbers.lists, flat_expected_size(flat));
    return numbers;
}

void flat_numbers_auto(struct flat_numbers *numbers)
{
    free(numbers->strings.numbers);
    free(numbers->modules.numbers);
    free(numbers->functions.numbers);
    free(numbers->locations.numbers);
    free(numbers->stacks);
    buffer_release(&numbers->lists);
}
