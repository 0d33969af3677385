/*
 * Numbers are LEB128, and texts end in a NUL. After the identity, the start and the details come
 * three lists, each after its length:
 *
 *     symbols   module, kind of frame, name, file. A new module is followed by its path and build
 * ID. stacks    symbol, steps back to the caller, line; for a symbol with no name, where it starts
 *     sums      thread, stack, kind, count, weight
 */
#include "host/push/packed_row.h"

#include "common/text.h"
#include "host/push/profile_type.h"
#include "host/store/row_details.h"
#include "proto/label_set.h"
#include "report/export/protobuf_writer.h"
#include "report/symbolize/demangle.h"

#include <inttypes.h>
#include <stdio.h>

#define NAME_CACHE_LIMIT (16 * MIB)

static void pack_text(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

static void pack_symbols(const struct row *row, struct buffer *out)
{
    AUTO(intern) struct intern modules = {0};
    AUTO(buffer) struct buffer module = {0};

    protobuf_varint(out, row->symbols.count);
    ARRAY_EACH (symbol, &row->symbols) {
        bool is_new;

        module.size = 0;
        pack_text(&module, row_text(row, symbol->path));
        protobuf_varint(&module, symbol->module_kind);
        protobuf_varint(&module, symbol->build_id_size);
        buffer_append(&module, row_text(row, symbol->build_id), symbol->build_id_size);
        protobuf_varint(out, intern_add(&modules, module.bytes, module.size, &is_new));
        if (is_new)
            buffer_append(out, module.bytes, module.size);
        protobuf_varint(out, symbol->frame_kind);
        pack_text(out, row_text(row, symbol->name));
        pack_text(out, row_text(row, symbol->file));
    }
}

void row_pack(const struct row *row, struct buffer *out)
{
    pack_text(out, row->guest);
    buffer_append(out, row->run_id, RUN_ID_SIZE);
    protobuf_varint(out, row->number);
    protobuf_varint(out, row->fingerprint);
    protobuf_varint(out, row->start);
    protobuf_varint(out, row->details.size);
    buffer_append(out, row->details.bytes, row->details.size);
    pack_symbols(row, out);
    protobuf_varint(out, row->stacks.count - STACK_FIRST);
    for (size_t i = STACK_FIRST; i < row->stacks.count; i++) {
        const struct row_stack *stack = &row->stacks.items[i];

        protobuf_varint(out, stack->symbol);
        protobuf_varint(out, i - stack->caller);
        protobuf_varint(out, stack->line);
        if (!*row_text(row, row->symbols.items[stack->symbol].name))
            protobuf_varint(out, stack->address - stack->depth);
    }
    protobuf_varint(out, row->sums.count);
    ARRAY_EACH (sum, &row->sums) {
        uint64_t fields[] = {sum->thread, sum->stack, sum->kind, sum->count, sum->weight};

        TABLE_EACH (field, fields)
            protobuf_varint(out, *field);
    }
}

struct row_identity packed_row_identity(struct cursor *packed)
{
    struct row_identity identity = {.guest = cursor_string(packed)};

    identity.run_id = cursor_take(packed, RUN_ID_SIZE);
    identity.number = cursor_uleb(packed);
    identity.fingerprint = cursor_uleb(packed);
    return identity;
}

void name_cache_release(struct name_cache *cache)
{
    ARRAY_EACH (name, &cache->names)
        free(*name);
    ARRAY_RELEASE(&cache->names);
    intern_release(&cache->raw_names);
    cache->size = 0;
}

/* NULL if it stays as it is. */
static const char *demangled(struct name_cache *cache, const char *raw_name)
{
    if (!is_mangled(raw_name))
        return NULL;
    if (cache->size + intern_memory(&cache->raw_names) > NAME_CACHE_LIMIT)
        name_cache_release(cache);

    uint32_t number = intern_add_text(&cache->raw_names, raw_name);

    if (number == cache->names.count) {
        ARRAY_PUSH(&cache->names, demangle(raw_name));
        cache->size += strlen(cache->names.items[number] ?: "");
    }
    return cache->names.items[number];
}

struct unpacked_module {
    uint32_t number, kind;
    const char *name;
};

struct unpacked_symbol {
    struct unpacked_module module;
    uint32_t kind;           /* its name */
    uint32_t function;       /* 0 if it has no name */
    uint32_t line, location; /* as it was last met */
    bool is_hidden;
};

/* What a thread's samples of one kind are added to. */
struct thread_series {
    bool is_known, is_pushed;
    uint32_t kind, series, labels;
};

struct flattening {
    struct cursor packed;
    struct flat_profile *flat;
    enum label_style style;
    const char *guest;
    Virtprof__RowDetails *details;
    ARRAY(struct unpacked_module) modules;
    ARRAY(struct unpacked_symbol) symbols;
    ARRAY(uint32_t) stacks;
    struct intern frames; /* a symbol, a line and a start */
    ARRAY(uint32_t) frame_locations;
};

static void flattening_auto(struct flattening *work)
{
    flat_profile_free(work->flat);
    details_free(work->details);
    ARRAY_RELEASE(&work->modules);
    ARRAY_RELEASE(&work->symbols);
    ARRAY_RELEASE(&work->stacks);
    intern_release(&work->frames);
    ARRAY_RELEASE(&work->frame_locations);
}

static void take_module(struct flattening *work)
{
    const char *path = cursor_string(&work->packed);
    const char *name = *path == '[' ? path : text_basename(path);
    uint32_t kind = cursor_uleb(&work->packed);
    struct cursor build_id = cursor_slice(&work->packed, cursor_uleb(&work->packed));

    ARRAY_PUSH(&work->modules, (struct unpacked_module){
                                   flat_add_module(work->flat, path, build_id.bytes, build_id.size),
                                   kind, *name ? name : "[unknown]"});
}

static bool take_symbol(struct flattening *work, struct name_cache *names)
{
    struct flat_profile *flat = work->flat;
    uint64_t module = cursor_uleb(&work->packed);

    if (module == work->modules.count)
        take_module(work);
    if (module >= work->modules.count)
        return false;

    struct unpacked_symbol symbol = {.module = work->modules.items[module]};
    uint32_t kind = cursor_uleb(&work->packed);
    const char *raw_name = cursor_string(&work->packed), *name = demangled(names, raw_name);
    struct flat_function function = {.name = flat_add_text(flat, name ?: raw_name)};

    function.raw_name = name ? flat_add_text(flat, raw_name) : 0;
    function.file = flat_add_text(flat, cursor_string(&work->packed));
    symbol.function = *raw_name ? flat_add_function(flat, function) : 0;
    symbol.is_hidden = kind == VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME;
    if (work->style == LABELS_OTLP)
        symbol.kind = flat_add_text(flat, frame_kind_of(kind, symbol.module.kind)->name);
    ARRAY_PUSH(&work->symbols, symbol);
    return !work->packed.failed;
}

/* Code with no name is known by where its function starts, as in a report. */
static uint32_t add_location(struct flat_profile *flat, const struct unpacked_symbol *symbol,
                             uint32_t line, uint64_t start)
{
    struct flat_location location; /* its other lines are not read */
    char name[STRING_SIZE_LIMIT + sizeof("+0x") + 16];

    location.address = start;
    location.module = symbol->module.number;
    location.kind = symbol->kind;
    location.line_count = 1;
    location.lines[0] = (struct flat_line){symbol->function, line};
    if (!symbol->function) {
        snprintf(name, sizeof(name), "%s+0x%" PRIx64, symbol->module.name, start);
        location.lines[0].function =
            flat_add_function(flat, (struct flat_function){.name = flat_add_text(flat, name)});
    }
    return flat_add_location(flat, &location);
}

static uint32_t take_location(struct flattening *work, struct unpacked_symbol *symbol)
{
    uint32_t line = cursor_uleb(&work->packed);

    if (symbol->function) {
        if (!symbol->location || symbol->line != line)
            symbol->location = add_location(work->flat, symbol, line, 0);
        symbol->line = line;
        return symbol->location;
    }

    uint64_t key[] = {cursor_uleb(&work->packed),
                      (uint64_t)(symbol - work->symbols.items) << 32 | line};
    uint32_t number = intern_add(&work->frames, key, sizeof(key), NULL);

    if (number == work->frame_locations.count)
        ARRAY_PUSH(&work->frame_locations, add_location(work->flat, symbol, line, key[0]));
    return work->frame_locations.items[number];
}

static bool take_stack(struct flattening *work)
{
    uint64_t number = cursor_uleb(&work->packed), steps = cursor_uleb(&work->packed);

    if (number >= work->symbols.count || !steps || steps > work->stacks.count)
        return false;

    struct unpacked_symbol *symbol = &work->symbols.items[number];
    uint32_t caller = work->stacks.items[work->stacks.count - steps];
    uint32_t location = take_location(work, symbol);

    ARRAY_PUSH(&work->stacks,
               symbol->is_hidden ? caller : flat_add_stack(work->flat, location, caller));
    return true;
}

static uint32_t resource_of(struct flattening *work, const Virtprof__RowThread *thread,
                            const struct profile_type *type)
{
    const Virtprof__Machine *machine = work->details->batch->machine;
    struct label own[LABEL_LIMIT];
    struct profile_guest guest = {.name = work->guest,
                                  .host = work->details->host,
                                  .labels = own,
                                  .label_count = machine->n_labels};
    struct flat_labels labels = {0};

    for (size_t i = 0; i < machine->n_labels; i++)
        own[i] = (struct label){machine->labels[i]->key, machine->labels[i]->value};
    if (work->style == LABELS_PYROSCOPE)
        flat_labels_add(work->flat, &labels, "__name__", type->family);
    resource_labels_add(work->flat, &labels, work->style, &guest, thread->process_name,
                        details_label_set(work->details, thread->labels));
    return flat_add_label_set(work->flat, &labels);
}

static struct thread_series series_of(struct flattening *work, const Virtprof__RowThread *thread,
                                      uint32_t kind)
{
    struct flat_profile *flat = work->flat;
    struct thread_series found = {.is_known = true, .kind = kind};
    struct flat_labels labels = {0};
    struct profile_type type;

    found.is_pushed = profile_type_of(work->details->batch->sampling, kind, &type);
    if (!found.is_pushed)
        return found;

    struct flat_type measure = {.name = flat_add_text(flat, type.name), .period = type.period};
    AUTO_FREE char *reason =
        label_set_find(details_label_set(work->details, thread->attributes), ATTRIBUTE_REASON);

    measure.period_name = measure.name;
    measure.unit = flat_add_text(flat, type.unit);
    measure.labels = resource_of(work, thread, &type);
    found.series = flat_add_series(flat, measure);
    flat_labels_add(flat, &labels, "exit_reason", type.is_of_exits ? reason : NULL);
    found.labels = flat_add_label_set(flat, &labels);
    return found;
}

static bool take_sum(struct flattening *work, struct thread_series *threads)
{
    uint64_t fields[5];

    TABLE_EACH (field, fields)
        *field = cursor_uleb(&work->packed);

    uint64_t thread = fields[0], stack = fields[1], kind = fields[2];

    if (work->packed.failed || thread >= work->details->n_threads || stack >= work->stacks.count)
        return false;
    if (!threads[thread].is_known || threads[thread].kind != kind)
        threads[thread] = series_of(work, work->details->threads[thread], kind);
    if (threads[thread].is_pushed)
        flat_add_sample(work->flat, threads[thread].series,
                        (struct flat_sample){work->stacks.items[stack], threads[thread].labels,
                                             fields[3], fields[4]});
    return true;
}

static bool take_lists(struct flattening *work, struct name_cache *names)
{
    AUTO_FREE struct thread_series *threads = allocate(work->details->n_threads, sizeof(*threads));

    ARRAY_PUSH(&work->stacks, 0);
    ARRAY_PUSH(&work->stacks, flat_add_stack(work->flat, work->flat->truncated, 0));
    for (uint64_t left = cursor_uleb(&work->packed); left; left--)
        if (!take_symbol(work, names))
            return false;
    for (uint64_t left = cursor_uleb(&work->packed); left; left--)
        if (!take_stack(work))
            return false;
    for (uint64_t left = cursor_uleb(&work->packed); left; left--)
        if (!take_sum(work, threads))
            return false;
    return !work->packed.failed;
}

struct flat_profile *packed_row_flatten(struct cursor packed, enum label_style style,
                                        struct name_cache *names)
{
    AUTO(flattening) struct flattening work = {packed, .style = style};

    work.guest = packed_row_identity(&work.packed).guest;

    int64_t start = (int64_t)cursor_uleb(&work.packed);

    work.details = details_unpack(cursor_slice(&work.packed, cursor_uleb(&work.packed)), start);
    if (!work.details)
        return NULL;
    work.flat = flat_profile_new(start, (int64_t)work.details->batch->duration_ns);
    return take_lists(&work, names) ? TAKE(work.flat) : NULL;
}
