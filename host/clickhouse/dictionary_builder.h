/* One writer's dictionary of one partition, as it grows. dictionary.h has the format. */
#pragma once

#include "host/clickhouse/dictionary.h"

struct dictionary_builder;

struct partition_key {
    uint32_t day;
    bool is_archived;
};

/* `id` is a random number. */
struct dictionary_builder *dictionary_builder_new(struct partition_key partition, uint64_t id);
void dictionary_builder_free(struct dictionary_builder *builder);
bool dictionary_builder_is_for(const struct dictionary_builder *builder,
                               struct partition_key partition);
size_t dictionary_builder_memory(const struct dictionary_builder *builder);

/* Appends the row's sums, and returns the size of what the dictionary lacked for them. */
size_t dictionary_builder_pack(struct dictionary_builder *builder, const struct row *row,
                               const Virtprof__RowDetails *details, struct buffer *sums);
/* What the rows that were packed so far need. */
struct dictionary_ref dictionary_builder_ref(const struct dictionary_builder *builder);

/* Appends rows of `dictionaries` for every part that is not known to be stored. */
void dictionary_builder_put_parts(struct dictionary_builder *builder, struct buffer *rows);
void dictionary_builder_confirm(struct dictionary_builder *builder);
