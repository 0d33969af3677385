/*
 * Most code stays for good. Dynamic methods and unloadable assemblies are freed, and their
 * addresses used again, but only after a collection has found them unused. So what is read after a
 * sample is right for it if no collection came between, and then stays right until the next.
 */
#include "agent/runtime/dotnet/code_cache.h"

#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/lines.h"
#include "common/clock.h"

/* Code that was found the same after so many collections is taken to have been there all along. */
#define LASTING_AGE 3
#define NEVER UINT64_MAX

struct known_code {
    enum code_kind kind;
    uint64_t method;
    uint32_t name;
    bool is_stub;
    uint32_t file;
    struct source_lines lines;

    /* If it may be freed. */
    int64_t trusted_from, checked_at;
    uint64_t read_after, ran_after; /* counts of collections */
    unsigned age;
    bool has_replaced; /* other code, so finding it the same again may be chance */
};

struct known_site {
    struct known_code *code;
    uint32_t source;
    struct rule rule;
};

void clr_check_collections(struct runtime_process *process)
{
    struct clr *clr = clr_of(process);
    struct range where = clr->collection_counters;
    uint64_t counters[COLLECTION_COUNTER_LIMIT] = {0}, sum = 0;
    int64_t now = clock_monotonic();

    /* Where there is no telling, as once the process has ended, there may have been one. */
    if (!runtime_read(process, where.start, counters, where.end - where.start))
        sum = clr->collections + 1;
    TABLE_EACH (counter, counters)
        sum += *counter;
    if (sum != clr->collections)
        clr->unchanged_since = clock_monotonic();
    clr->collections = sum;
    clr->checked_at = now;
}

static bool is_current(const struct clr *clr, struct known_code *code, int64_t time)
{
    if (time <= code->checked_at && time >= clr->unchanged_since &&
        code->read_after == clr->collections)
        code->ran_after = clr->collections;
    return time <= code->checked_at || code->ran_after == clr->collections;
}

static struct known_code *add_code(struct runtime_process *process, uint64_t key,
                                   const struct code_place *place,
                                   const struct managed_method *method)
{
    struct known_code *code = runtime_add_entry(process, key, sizeof(*code));

    *code = (struct known_code){place->kind,
                                place->method,
                                method->name,
                                method->is_stub,
                                .file = method->assembly ? method->assembly->name : 0,
                                .lines = source_lines_read(process, method, place),
                                .checked_at = INT64_MAX,
                                .read_after = NEVER,
                                .ran_after = NEVER};
    return code;
}

/* It has just been read. */
static void note_lifetime(struct runtime_process *process, struct known_code *code, int64_t read_at)
{
    const struct clr *clr = clr_of(process);

    clr_check_collections(process);
    code->age +=
        code->read_after != NEVER && code->read_after != clr->collections && !code->has_replaced;
    code->read_after = clr->collections;
    code->checked_at = read_at;
    if (code->age < LASTING_AGE)
        code->trusted_from = clr->unchanged_since;
}

static struct known_code *find_code(struct runtime_process *process, const struct code_place *place,
                                    int64_t read_at)
{
    uint64_t key = runtime_key(CLR_METHODS, place->start, 0);
    struct known_code *known = map_get(&process->cache, key), *code = known;

    if (known && known->checked_at == INT64_MAX && known->kind == place->kind)
        return known;

    struct managed_method method = place->kind >= CODE_COMPILED
                                       ? managed_method_at(process, place->method)
                                       : (struct managed_method){0};

    if (!known || !place->may_be_freed || known->kind != place->kind ||
        known->method != place->method || known->name != method.name) {
        code = add_code(process, key, place, &method);
        code->has_replaced = known;
    }
    if (place->may_be_freed)
        note_lifetime(process, code, read_at);
    return code;
}

static uint32_t source_at(struct runtime_process *process, const struct known_code *code,
                          uint64_t offset)
{
    if (code->kind < CODE_COMPILED)
        return runtime_own_source(process, "[stub]");
    if (!code->name)
        return runtime_unknown_source(process);
    if (code->is_stub)
        return source_frames_add(
            process->sources,
            (struct source_position){VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME, .name = code->name});

    struct source_line line = code->lines.count ? source_lines_find(code->lines, offset)
                                                : (struct source_line){.file = code->file};

    return runtime_source(process, code->name, line.file, line.line);
}

static struct known_site *read_site(struct runtime_process *process, uint64_t pc, bool is_call,
                                    struct known_site *site)
{
    int64_t now = clock_monotonic();
    struct code_place place = code_map_find(process, pc - is_call);
    struct rule rule = {.kind = RULE_NONE};

    if (place.kind == CODE_UNREADABLE)
        return NULL;
    if (place.kind >= CODE_COMPILED)
        rule = managed_function_rule(process, &place.function, pc, is_call);

    struct known_code *code = find_code(process, &place, now);

    site = site ?: runtime_add_entry(process, runtime_key(CLR_SITES, pc, is_call), sizeof(*site));
    *site = (struct known_site){code, source_at(process, code, pc - is_call - place.start), rule};
    return site;
}

struct managed_site managed_site_at(struct runtime_process *process, uint64_t pc, bool is_call,
                                    int64_t time)
{
    const struct clr *clr = clr_of(process);
    struct known_site *site = map_get(&process->cache, runtime_key(CLR_SITES, pc, is_call));

    if (!site || !is_current(clr, site->code, time))
        site = read_site(process, pc, is_call, site);
    if (!site)
        return (struct managed_site){CODE_UNREADABLE, .source = NO_SOURCE};
    return (struct managed_site){
        site->code->kind, time >= site->code->trusted_from ? site->source : NO_SOURCE, site->rule};
}
