#include "host/push/flatten.h"

#include "common/text.h"
#include "host/push/packed_row.h"
#include "host/push/profile_type.h"
#include "host/store/row_details.h"
#include "proto/label_set.h"
#include "report/symbolize/demangle.h"

#include <inttypes.h>
#include <stdio.h>

#define NAME_CACHE_LIMIT (16 * MIB)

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
    uint32_t kind;     /* its name */
    uint32_t function; /* 0 if it has no name */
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
};

static void flattening_auto(struct flattening *work)
{
    flat_profile_free(work->flat);
    details_free(work->details);
    ARRAY_RELEASE(&work->modules);
    ARRAY_RELEASE(&work->symbols);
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
    if (work->style == LABELS_OTLP)
        symbol.kind = flat_add_text(flat, frame_kind_of(kind, symbol.module.kind)->name);
    ARRAY_PUSH(&work->symbols, symbol);
    return !work->packed.failed;
}

/* Code with no name is known by where its function starts, as in a report. */
static bool take_frame(struct flattening *work)
{
    struct flat_profile *flat = work->flat;
    uint64_t number = cursor_uleb(&work->packed), place = cursor_uleb(&work->packed);

    if (work->packed.failed || number >= work->symbols.count)
        return false;

    const struct unpacked_symbol *symbol = &work->symbols.items[number];
    struct flat_location location = {.module = symbol->module.number, .kind = symbol->kind};
    struct flat_line line = {symbol->function, place};
    char name[STRING_SIZE_LIMIT + sizeof("+0x") + 16];

    if (!symbol->function) {
        snprintf(name, sizeof(name), "%s+0x%" PRIx64, symbol->module.name, place);
        location.address = place;
        line = (struct flat_line){
            .function =
                flat_add_function(flat, (struct flat_function){.name = flat_add_text(flat, name)})};
    }
    ARRAY_PUSH(&flat->lines, line);
    flat_append_location(flat, location);
    return true;
}

/* They come first in the flat profile, so they keep their numbers. Frames follow its one marker. */
static bool take_stacks(struct flattening *work)
{
    struct flat_profile *flat = work->flat;
    uint64_t count = cursor_uleb(&work->packed);
    uint32_t first = flat->truncated + 1;

    if (count > cursor_left(&work->packed))
        return false;
    ARRAY_RESERVE(&flat->stacks, count + STACK_FIRST);
    flat_append_stack(flat, flat->truncated, STACK_COMPLETE);
    for (; count; count--) {
        uint64_t frame = cursor_uleb(&work->packed), steps = cursor_uleb(&work->packed);

        if (frame >= flat->locations.count - first || !steps || steps > flat->stacks.count)
            return false;
        flat_append_stack(flat, first + frame, flat->stacks.count - steps);
    }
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

    if (work->packed.failed || thread >= work->details->n_threads ||
        stack >= work->flat->stacks.count)
        return false;
    if (!threads[thread].is_known || threads[thread].kind != kind)
        threads[thread] = series_of(work, work->details->threads[thread], kind);
    if (threads[thread].is_pushed)
        flat_add_sample(work->flat, threads[thread].series,
                        (struct flat_sample){stack, threads[thread].labels, fields[3], fields[4]});
    return true;
}

static bool take_lists(struct flattening *work, struct name_cache *names)
{
    AUTO_FREE struct thread_series *threads = allocate(work->details->n_threads, sizeof(*threads));
    uint64_t symbol_count = MIN(cursor_uleb(&work->packed), work->packed.size);

    /* Code with no name has one symbol, and many functions. */
    flat_reserve(work->flat, 2 * symbol_count, work->packed.size / 2);
    ARRAY_RESERVE(&work->symbols, symbol_count);
    for (; symbol_count; symbol_count--)
        if (!take_symbol(work, names))
            return false;
    for (uint64_t left = cursor_uleb(&work->packed); left; left--)
        if (!take_frame(work))
            return false;
    if (!take_stacks(work))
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
