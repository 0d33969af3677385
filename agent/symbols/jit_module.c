/*
 * The frames of code that was made at run time. An address may hold one function after another, and
 * a frame is described only once. So the frame of a known function holds which function it is,
 * and how far into it. Any other holds its address and the module's edition: a JIT may name its
 * code after it has run, and the next edition gives that another chance.
 */
#include "agent/symbols/module_cache.h"

#include "agent/symbols/jit_names.h"
#include "common/clock.h"
#include "common/log.h"

#define IS_KNOWN (UINT64_C(1) << 63)
#define FILE_SHIFT 61 /* 0 is the perf map, and the jitdump files follow */
#define DEPTH_BITS (FILE_SHIFT - JIT_PLACE_BITS)
#define TOO_DEEP ((UINT64_C(1) << DEPTH_BITS) - 1) /* for any depth from there on */
#define ADDRESS_BITS 52
#define EDITION_BITS (63 - ADDRESS_BITS)

_Static_assert(JITDUMP_LIMIT < 1 << (63 - FILE_SHIFT), "a frame has room for its file");

static uint64_t low_bits(uint64_t number, unsigned count)
{
    return number & ((UINT64_C(1) << count) - 1);
}

static struct jit_file *file_numbered(const struct module *module, uint64_t number)
{
    return number ? module->jitdumps[number - 1] : module->perf_map;
}

/* Where the mapping's file belongs, or NULL. Of those that a process has inherited, it keeps one.
 */
static struct jit_file **place_for_jitdump(struct module *module, const struct mapping *mapping,
                                           bool is_own)
{
    if (!module->has_own_jitdump)
        return is_own || !module->jitdumps[0] ? module->jitdumps : NULL;
    if (!is_own)
        return NULL;
    TABLE_EACH (jitdump, module->jitdumps) {
        if (!*jitdump)
            return jitdump;
        if (jit_file_is_mapped_by(*jitdump, mapping))
            return NULL;
    }
    if (!module->has_too_many_jitdumps)
        log_warning("a process has more than %d jitdump files, so %s is not read", JITDUMP_LIMIT,
                    mapping->path);
    module->has_too_many_jitdumps = true;
    return NULL;
}

/* One that a process has inherited gives way to its own. */
void jit_module_add_jitdump(struct module *module, const struct process_view *process,
                            const struct mapping *mapping, pid_t named_pid)
{
    bool is_own = named_pid == process->inner_pid;
    struct jit_file **place = place_for_jitdump(module, mapping, is_own);

    if (!place)
        return;

    AUTO(jit_file) struct jit_file *inherited = *place;

    *place = jit_file_of_jitdump(process, mapping, inherited);
    module->has_own_jitdump = is_own;
    module->nameless_until = 0;
}

static int64_t time_of_sample(const struct module *module)
{
    return module->cache->sample_time ?: clock_monotonic();
}

static void note_time(struct module *module, int64_t time)
{
    if (module->batch == module->cache->batch)
        return;
    module->batch = module->cache->batch;
    module->earlier_first_time = module->first_time;
    module->first_time = time;
    module->nameless_until = 0;
    TABLE_EACH (jitdump, module->jitdumps)
        jit_file_end_batch(*jitdump);
    jit_file_end_batch(module->perf_map);
}

/* Returns the file's number, or 0. No file tells of freed code, so two may claim an address. */
static uint64_t find_in_jitdumps(struct module *module, uint64_t address, int64_t time,
                                 struct jit_hit *hit)
{
    uint64_t found = 0;
    struct jit_hit other;

    for (size_t i = 0; i < JITDUMP_LIMIT && module->jitdumps[i]; i++) {
        if (!jit_file_find(module->jitdumps[i], address, time, found ? &other : hit))
            continue;
        if (found && other.name_hash != hit->name_hash)
            hit->since = INT64_MAX;
        found = found ?: i + 1;
    }
    return found;
}

/* Of code that was surely there at `earliest`, and still is at `time`. */
static bool find_in(struct module *module, uint64_t address, int64_t earliest, int64_t time,
                    struct frame *frame)
{
    struct jit_hit hit;

    note_time(module, time);

    uint64_t number = find_in_jitdumps(module, address, time, &hit);

    if (!number && !jit_file_find(module->perf_map, address, time, &hit))
        return false;
    module->is_pythons |= jit_file_is_pythons(file_numbered(module, number));
    *frame = (struct frame){module, IS_KNOWN | number << FILE_SHIFT | hit.place << DEPTH_BITS |
                                        MIN(hit.depth, TOO_DEEP)};
    return hit.since <= earliest;
}

/* A child keeps the code that it was born with, whatever its parent does later. */
static bool find(struct module *module, uint64_t address, int64_t earliest, int64_t time,
                 struct frame *frame)
{
    frame->module = NULL;
    return find_in(module, address, earliest, time, frame) ||
           (!frame->module && module->forked_from &&
            find_in(module->forked_from, address, MIN(earliest, module->forked_at), time, frame));
}

bool frame_in_named_jit(struct module *module, uint64_t address, struct frame *frame)
{
    int64_t time = time_of_sample(module);

    return find(module, address, time, time, frame);
}

static uint64_t count_records(const struct module *module)
{
    uint64_t count = module->forked_from ? count_records(module->forked_from) : 0;

    for (uint64_t number = 0; number <= JITDUMP_LIMIT; number++)
        count += jit_file_record_count(file_numbered(module, number));
    return count;
}

static int64_t absent_until(const struct module *module)
{
    int64_t until = module->forked_from ? absent_until(module->forked_from) : INT64_MAX;

    for (uint64_t number = 0; number <= JITDUMP_LIMIT; number++)
        until = MIN(until, jit_file_absent_until(file_numbered(module, number)));
    return until;
}

static struct frame unknown_frame(struct module *module, uint64_t address)
{
    return (struct frame){module, low_bits(address, ADDRESS_BITS) |
                                      low_bits(module->edition, EDITION_BITS) << ADDRESS_BITS};
}

static __attribute__((noinline)) struct frame search(struct module *module, uint64_t address)
{
    struct frame frame;

    if (frame_in_named_jit(module, address, &frame))
        return frame;
    if (module->is_edition_described && module->edition_records != count_records(module)) {
        module->edition++;
        module->is_edition_described = false;
    }
    module->nameless_until = absent_until(module);
    return unknown_frame(module, address);
}

/* Most JITs write no file, and have many frames in each sample. */
struct frame frame_in_jit(struct module *module, uint64_t address)
{
    if (module->batch == module->cache->batch &&
        module->cache->sample_time < module->nameless_until)
        return unknown_frame(module, address);
    return search(module, address);
}

static const struct jit_function *function_of(struct frame frame)
{
    if (!(frame.address & IS_KNOWN))
        return NULL;
    return jit_file_function(file_numbered(frame.module, (frame.address & ~IS_KNOWN) >> FILE_SHIFT),
                             low_bits(frame.address >> DEPTH_BITS, JIT_PLACE_BITS));
}

bool jit_frame_find_entry(struct frame frame, struct frame_entry *entry)
{
    const struct jit_function *function = function_of(frame);
    uint64_t depth = low_bits(frame.address, DEPTH_BITS);

    if (!function || depth == TOO_DEEP ||
        !eh_frame_find(function->eh_frame, function->code.start + depth, entry))
        return false;

    uint64_t shift = frame.address - depth - function->code.start;

    entry->code = (struct range){entry->code.start + shift, entry->code.end + shift};
    return true;
}

/* A frame is described just after its batch has ended, and stands for any sample of that. */
static struct frame name_late(struct frame frame)
{
    struct module *module = frame.module;
    int64_t time = time_of_sample(module);
    struct frame named;

    note_time(module, time);

    bool is_named = find(module, low_bits(frame.address, ADDRESS_BITS), module->earlier_first_time,
                         time, &named);

    if (!module->is_edition_described)
        module->edition_records = count_records(module);
    module->is_edition_described = true;
    return is_named ? named : frame;
}

void jit_frame_describe(struct frame frame, struct frame_description *description,
                        struct buffer *space)
{
    if (!(frame.address & IS_KNOWN))
        frame = name_late(frame);

    const struct jit_function *function = function_of(frame);
    uint64_t depth = low_bits(frame.address, DEPTH_BITS);

    if (!function) {
        description->address = frame.address & IS_KNOWN ? 0 : low_bits(frame.address, ADDRESS_BITS);
        return;
    }
    description->address = function->code.start + depth;
    description->name = function->name;
    jit_name_describe(description, space);

    size_t started = COUNT_STARTED_BY(&function->lines, description->address);

    if (started && depth != TOO_DEEP) {
        description->line = function->lines.items[started - 1].line;
        description->file = (char *)function->files.bytes + function->lines.items[started - 1].file;
    }
}

bool jit_module_has_names(struct module *module)
{
    struct frame unused;

    frame_in_named_jit(module, 0, &unused);
    return count_records(module) > 0;
}
