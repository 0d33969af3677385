/*
 * What pprof and OTLP have in common: tables without duplicates, and series of summed samples. A
 * report fills one from its view, and a collector that pushes fills one from a batch.
 *
 * In every table, 0 stands for none. Texts are escaped as they are added, since readers demand
 * UTF-8 and print them to terminals.
 */
#pragma once

#include "common/intern.h"
#include "common/pair_table.h"
#include "report/symbolize/source_map.h"

#define FLAT_LABEL_LIMIT 48

/* In these structs, a text is its number among the strings. */

struct flat_module {
    uint32_t path, build_id;
    uint64_t end; /* beyond its last address */
    bool has_lines;
};

struct flat_function {
    uint32_t name, raw_name, file, start_line;
};

struct flat_line {
    uint32_t function, line;
};

struct flat_location {
    uint64_t address;
    uint32_t module;
    uint32_t kind;                   /* the name of its frame_kind */
    uint32_t first_line, line_count; /* innermost first */
};

struct flat_stack {
    uint32_t location, caller, depth;
    uint32_t first_sample; /* its place in its series, from 1 */
};

struct flat_label {
    uint32_t key, value;
    uint32_t is_number; /* then `value` is that number, and no text */
};

/* Starts with a count of 0. */
struct flat_labels {
    size_t count;
    struct flat_label items[FLAT_LABEL_LIMIT];
};

struct flat_sample {
    uint32_t stack, labels;
    uint64_t count, weight;
};

/* What a series' weights measure, and where they are from. */
struct flat_type {
    uint32_t name, unit;
    uint32_t period_name; /* its unit is the same */
    uint32_t labels;
    uint64_t period;
};

struct flat_series {
    struct flat_type type;
    ARRAY(struct flat_sample) samples;
};

struct flat_profile {
    int64_t start, duration;
    ARRAY(struct flat_module) modules;
    ARRAY(struct flat_line) lines;
    ARRAY(struct flat_location) locations;
    ARRAY(struct flat_stack) stacks;
    ARRAY(struct flat_series) series; /* from 0 */
    ARRAY(uint32_t) comments;
    uint32_t truncated; /* the location of that marker */
    /* The entries are the keys. */
    struct intern strings, functions, label_sets;

    struct intern module_keys, series_keys;
    struct pair_table marker_keys, stack_keys, sample_keys;
};

struct flat_profile *flat_profile_new(int64_t start, int64_t duration);
void flat_profile_free(struct flat_profile *flat);
DEFINE_AUTO(flat_profile)

/* Makes room for so many functions, whose names take so many bytes. */
void flat_reserve(struct flat_profile *flat, size_t function_count, size_t text_size);
/* NULL is the empty text. */
uint32_t flat_add_text(struct flat_profile *flat, const char *text);
uint32_t flat_add_module(struct flat_profile *flat, const char *path, const uint8_t *build_id,
                         size_t build_id_size);
uint32_t flat_add_function(struct flat_profile *flat, struct flat_function function);
/* Its lines are those pushed since the one before. Each source knows its own locations again. */
uint32_t flat_append_location(struct flat_profile *flat, struct flat_location location);
/* The location of a frame that is no code, such as [stolen]. */
uint32_t flat_add_marker(struct flat_profile *flat, const char *name);
uint32_t flat_add_stack(struct flat_profile *flat, uint32_t location, uint32_t caller);

/* Faster, for a caller that knows its stacks to differ. */
static inline uint32_t flat_append_stack(struct flat_profile *flat, uint32_t location,
                                         uint32_t caller)
{
    ARRAY_PUSH(&flat->stacks,
               (struct flat_stack){location, caller, flat->stacks.items[caller].depth + 1, 0});
    return flat->stacks.count - 1;
}

uint32_t flat_add_label_set(struct flat_profile *flat, const struct flat_labels *labels);
uint32_t flat_add_series(struct flat_profile *flat, struct flat_type type);
/* Samples of one stack and labels are summed. One with no stack gets the frame [unknown]. */
void flat_add_sample(struct flat_profile *flat, uint32_t series, struct flat_sample sample);

/* These two pass over a key that the labels have, and the first an empty value. */
void flat_labels_add(struct flat_profile *flat, struct flat_labels *labels, const char *key,
                     const char *value);
void flat_labels_add_number(struct flat_profile *flat, struct flat_labels *labels, const char *key,
                            uint32_t number);

/* With only letters, digits and underscores, as Pyroscope's queries need. The caller frees it. */
char *identifier_of(const char *text);

static inline const char *flat_text(const struct flat_profile *flat, uint32_t text)
{
    return intern_key(&flat->strings, text);
}

const struct flat_label *flat_label_set(const struct flat_profile *flat, uint32_t set,
                                        size_t *count);

/* The rest is for encoders, which may write a profile in parts. */

/* A guess at the size of a part, which spares a buffer the copying as it grows. */
size_t flat_expected_size(const struct flat_profile *flat);

struct flat_position {
    uint32_t series, sample;
};

/* A part ends with the sample that reaches either of the first two. 0 is no limit. */
struct flat_limits {
    size_t size, samples;
    size_t depth; /* a deeper stack loses its outer frames */
};

/* Starts with its first two fields. */
struct flat_part {
    struct flat_position next;
    struct flat_limits limits;

    size_t entries; /* that were taken */
    uint64_t count; /* of the samples in those */
};

/* The next sample of the part's series, or NULL. `size` is that of the part so far. */
const struct flat_sample *flat_part_take(const struct flat_profile *flat, struct flat_part *part,
                                         size_t size);
/* Moves on from a series that has no samples left. False if it has some. */
bool flat_part_end_series(const struct flat_profile *flat, struct flat_part *part);

/* A part has only the entries that it needs, and numbers them from 1 as it meets them. */
struct renumbering {
    uint32_t *numbers, count;
};

/* Changes `entry` to the part's number for it, and returns whether that is new. 0 stays 0. */
static inline bool renumber(struct renumbering *table, uint32_t *entry)
{
    bool is_new = *entry && !table->numbers[*entry];

    if (is_new)
        table->numbers[*entry] = ++table->count;
    *entry = table->numbers[*entry];
    return is_new;
}

/* A stack's locations by the part's numbers, innermost first, as a packed list of protobuf's. */
struct location_list {
    size_t offset, size; /* in `lists` */
};

/* A local one can be declared AUTO(flat_numbers). */
struct flat_numbers {
    struct renumbering strings, modules, functions, locations;

    struct location_list *stacks; /* a caller's list is the end of its callee's */
    struct buffer lists;
};

struct flat_numbers flat_numbers_of(const struct flat_profile *flat);
void flat_numbers_auto(struct flat_numbers *numbers);

/* Writes the entry of a location that has just got its number in the part. */
typedef void location_writer(void *encoder, const struct flat_location *location, uint32_t number);

struct location_list flat_list_locations(const struct flat_profile *flat,
                                         struct flat_numbers *numbers, uint32_t stack,
                                         size_t depth_limit, location_writer *write, void *encoder);

/* Both formats have the same message for a line. */
void flat_put_lines(const struct flat_line *lines, size_t count, unsigned field,
                    struct buffer *out);
