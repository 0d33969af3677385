#include "host/clickhouse/packed_sums.h"

#include "host/store/row_details.h"

/* No dictionary has more stacks. The code of a smaller number fits the 57 bits of one load. */
#define CODED_LIMIT (1U << 26)
/* A level is 16 times the mean size in bits of the last few numbers. */
#define LEVEL_SHIFT 4
#define TOTALS_A_WORD ((size_t)64 * 64)

void put_section(struct buffer *out, const struct section *section)
{
    put_cursor(out, section->description);
    put_u64(out, section->dictionary.id);
    put_u32(out, section->dictionary.parts);
    put_cursor(out, section->header);
    put_cursor(out, section->sums);
}

struct section take_section(struct cursor *row)
{
    struct section section = {.description = take_bytes(row)};

    section.dictionary.id = cursor_u64(row);
    section.dictionary.parts = cursor_u32(row);
    section.header = take_bytes(row);
    section.sums = take_bytes(row);
    return section;
}

/* Packed messages merge when they are joined. */
struct row *row_of_parts(struct cursor description, struct cursor header,
                         const struct row_origin *origin)
{
    AUTO(buffer) struct buffer joined = {0};

    buffer_append(&joined, description.bytes, description.size);
    buffer_append(&joined, header.bytes, header.size);

    AUTO(details)
    Virtprof__RowDetails *details = details_unpack(cursor_over_buffer(&joined), origin->host_time);
    struct row *row = details ? row_new_empty(details->batch, origin) : NULL;

    if (row)
        details_append(&row->details, details);
    return row;
}

void series_put(struct buffer *out, const struct packed_series *series, uint64_t period)
{
    bool is_weighed = series->total.weight != series->total.count * period;

    buffer_append_uleb(out, series->process);
    buffer_append_uleb(out, series->thread);
    buffer_append_uleb(out, series->kind);
    buffer_append_uleb(out, series->total.count);
    buffer_append_uleb(out, series->stacks.size * 2 + is_weighed);
    if (is_weighed)
        buffer_append_uleb(out, series->total.weight);
    buffer_append(out, series->stacks.bytes, series->stacks.size);
}

bool series_next(struct cursor *sums, uint64_t period, struct packed_series *series)
{
    if (!cursor_left(sums))
        return false;
    series->process = cursor_uleb(sums);
    series->thread = cursor_uleb(sums);
    series->kind = cursor_uleb(sums);
    series->total.count = cursor_uleb(sums);

    uint64_t head = cursor_uleb(sums);

    series->total.weight = head % 2 ? cursor_uleb(sums) : series->total.count * period;
    series->stacks = cursor_slice(sums, head / 2);
    return !sums->failed;
}

static inline unsigned size_in_bits(uint64_t number)
{
    return 63 - __builtin_clzll(2 * number + 1);
}

static inline void adapt(unsigned *level, uint64_t number)
{
    *level += 4 * size_in_bits(number) - (*level + 3) / 4;
}

/* Lowest bits first. */
struct bit_writer {
    uint8_t *next;
    uint64_t held;
    unsigned held_count; /* under 8 between calls */
};

/* For a number with 2^order added: a zero for each bit beyond the order, a one, and its lower bits.
 */
static inline void put_coded(struct bit_writer *writer, unsigned *level, uint64_t number)
{
    unsigned order = *level >> LEVEL_SHIFT;
    uint64_t raised = number + (UINT64_C(1) << order);
    unsigned lower = size_in_bits(raised) - 1, zeros = lower - order;

    writer->held |= (2 * (raised - (UINT64_C(1) << lower)) + 1) << (zeros + writer->held_count);
    writer->held_count += zeros + 1 + lower;
    memcpy(writer->next, &writer->held, sizeof(writer->held));
    writer->next += writer->held_count / 8;
    writer->held >>= writer->held_count / 8 * 8;
    writer->held_count %= 8;
    adapt(level, number);
}

static void pack_coded(const stack_sum_list *sums, struct buffer *out)
{
    struct bit_writer writer = {buffer_reserve(out, (2 * sums->count + 1) * sizeof(uint64_t)), 0,
                                0};
    unsigned skip_level = 0, count_level = 0;
    uint32_t next = 0;

    ARRAY_EACH (sum, sums) {
        put_coded(&writer, &skip_level, sum->stack - next);
        put_coded(&writer, &count_level, sum->total.count - 1);
        next = sum->stack + 1;
    }
    out->size = writer.next - out->bytes + (writer.held_count > 0);
}

void stack_sums_pack(const stack_sum_list *sums, uint64_t period, struct buffer *out)
{
    bool is_weighed = false;
    uint32_t next = 0;

    if (!sums->count)
        return;
    ARRAY_EACH (sum, sums)
        is_weighed |=
            sum->total.count - 1 >= CODED_LIMIT || sum->total.weight != sum->total.count * period;
    buffer_append_uleb(out, sums->count * 2 + is_weighed);
    if (!is_weighed) {
        pack_coded(sums, out);
        return;
    }
    ARRAY_EACH (sum, sums) {
        buffer_append_uleb(out, sum->stack - next);
        buffer_append_uleb(out, sum->total.count);
        buffer_append_uleb(out, sum->total.weight);
        next = sum->stack + 1;
    }
}

/* Past the end it reads zeros, so the caller checks `bit` once. Damage gives numbers under 2^28. */
static inline uint64_t take_coded(const struct cursor *bytes, size_t *bit, unsigned *level)
{
    size_t at = *bit / 8;
    uint64_t word = 0;

    if (at + sizeof(word) <= bytes->size)
        memcpy(&word, bytes->bytes + at, sizeof(word));
    else if (at < bytes->size)
        memcpy(&word, bytes->bytes + at, bytes->size - at);
    word >>= *bit % 8;

    unsigned order = *level >> LEVEL_SHIFT,
             zeros = __builtin_ctzll(word | CODED_LIMIT << 1 >> order);
    uint64_t top = UINT64_C(1) << (zeros + order);
    uint64_t number = top + (word >> (zeros + 1) & (top - 1)) - (UINT64_C(1) << order);

    *bit += 2 * zeros + 1 + order;
    adapt(level, MIN(number, CODED_LIMIT - 1));
    return number;
}

bool stack_sums_unpack(struct cursor packed, uint64_t period, stack_sum_list *sums)
{
    uint64_t head = packed.size ? cursor_uleb(&packed) : 0, count = head / 2, next = 0;
    size_t bit = packed.at * 8;
    unsigned skip_level = 0, count_level = 0;

    sums->count = 0;
    if (count > packed.size * 4)
        return false;
    ARRAY_RESERVE(sums, count);
    for (size_t i = 0; i < count; i++) {
        struct stack_sum *sum = &sums->items[i];

        if (head % 2) {
            next += (uint32_t)cursor_uleb(&packed);
            sum->total.count = cursor_uleb(&packed);
            sum->total.weight = cursor_uleb(&packed);
        } else {
            next += take_coded(&packed, &bit, &skip_level);
            sum->total.count = take_coded(&packed, &bit, &count_level) + 1;
            sum->total.weight = sum->total.count * period;
        }
        sum->stack = next++;
    }
    if (packed.failed || bit > packed.size * 8 || next > CODED_LIMIT)
        return false;
    sums->count = count;
    return true;
}

static void *grow_zeroed(void *items, size_t count, size_t new_count, size_t size)
{
    uint8_t *grown = reallocate(items, new_count, size);

    memset(grown + count * size, 0, (new_count - count) * size);
    return grown;
}

void stack_totals_grow(struct stack_totals *table, uint32_t stack)
{
    size_t before = table->capacity;
    size_t after = ((size_t)stack * 3 / 2 / TOTALS_A_WORD + 1) * TOTALS_A_WORD;

    table->totals = grow_zeroed(table->totals, before, after, sizeof(*table->totals));
    table->marks = grow_zeroed(table->marks, before / 64, after / 64, sizeof(uint64_t));
    table->marked_words = grow_zeroed(table->marked_words, before / TOTALS_A_WORD,
                                      after / TOTALS_A_WORD, sizeof(uint64_t));
    table->capacity = after;
}

/* Clears the lowest bit that is set, and returns its place. */
static inline unsigned take_lowest(uint64_t *word)
{
    unsigned place = __builtin_ctzll(*word);

    *word &= *word - 1;
    return place;
}

void stack_totals_drain(struct stack_totals *table, stack_sum_list *sums)
{
    sums->count = 0;
    for (size_t i = 0; i < table->capacity / TOTALS_A_WORD; i++) {
        while (table->marked_words[i]) {
            size_t word = i * 64 + take_lowest(&table->marked_words[i]);

            while (table->marks[word]) {
                uint32_t stack = word * 64 + take_lowest(&table->marks[word]);

                ARRAY_PUSH(sums, (struct stack_sum){stack, table->totals[stack]});
                table->totals[stack] = (struct profile_total){0};
            }
        }
    }
}

void stack_totals_release(struct stack_totals *table)
{
    free(table->totals);
    free(table->marks);
    free(table->marked_words);
    *table = (struct stack_totals){0};
}
