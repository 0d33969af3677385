#include "agent/runtime/mixed_stack.h"

#include "agent/unwind/walk.h"
#include "common/clock.h"
#include "proto/segment.h"

#include <fnmatch.h>

#define ROLE_CACHE_BITS 13
#define NOT_PLACED SIZE_MAX

struct role_slot {
    uint64_t address;
    uint32_t serial, role;
};

/* A frame from a capture, and the native frame that it ran in. */
struct heap_frame {
    uint32_t source;
    size_t place;
};

struct mixed_walker {
    struct process_runtimes *owner;
    const struct mixed_sample *sample;

    /* From the unwinder, with those of runtimes that step. */
    struct frame walked[STACK_DEPTH_LIMIT];
    uint64_t stack_pointers[STACK_DEPTH_LIMIT];
    struct unwound unwound;

    struct capture capture;
    struct found_runtime *captured_by;
    struct heap_frame heap_frames[CAPTURE_RECORD_LIMIT];
    size_t heap_count;

    struct role_slot roles[1 << ROLE_CACHE_BITS];
};

struct mixed_walker *mixed_walker_new(void)
{
    return NEW(struct mixed_walker);
}

void mixed_walker_free(struct mixed_walker *walker)
{
    free(walker);
}

static enum native_role role_by_name(const struct role_pattern *patterns, const char *name)
{
    while (patterns->pattern && fnmatch(patterns->pattern, name, 0) != 0)
        patterns++;
    return patterns->role;
}

static enum native_role role_of(struct mixed_walker *walker, struct frame frame)
{
    uint64_t key = frame.address ^ (uint64_t)frame.module->serial << 32;
    struct role_slot *slot = &walker->roles[key * 0x9e3779b97f4a7c15U >> (64 - ROLE_CACHE_BITS)];

    if (!frame.module->runtime)
        return ROLE_LIBRARY;
    if (slot->address != frame.address || slot->serial != frame.module->serial)
        *slot = (struct role_slot){frame.address, frame.module->serial,
                                   role_by_name(runtimes[frame.module->runtime - 1]->function_roles,
                                                frame_describe(frame).name ?: "")};
    return slot->role;
}

static enum hook_result take_step(struct found_runtime *found, struct runtime_step *step,
                                  struct walk *walk, struct hook_frames *out)
{
    enum step_outcome outcome = found->process.runtime->step(&found->process, step);

    if (outcome == STEP_NOT_OURS)
        return HOOK_PASSES;
    if (!step->is_generated)
        out->frames[out->count++] = walk->site.frame;
    for (size_t i = 0; i < step->count && out->count < out->capacity; i++)
        out->frames[out->count++] = source_frames_frame(found->process.sources, step->sources[i]);
    if (outcome == STEP_TO_NOWHERE)
        return HOOK_ENDS;

    struct step taken = {walk_site_of(walk, step->caller.ip, !step->caller.was_interrupted),
                         step->caller.ip, step->caller.sp, step->caller.fp};

    if (frame_is_unmapped(taken.site.frame) ||
        taken.sp < walk->machine.registers.values[REGISTER_SP] + walk->site.is_call)
        return HOOK_ENDS;
    walk_take(walk, &taken);
    return HOOK_STEPS;
}

static enum hook_result offer_step(void *context, struct walk *walk, struct hook_frames *out)
{
    struct mixed_walker *walker = context;
    struct module *module = walk->site.frame.module;
    enum hook_result result = HOOK_PASSES;
    struct runtime_step step;

    TABLE_EACH (found, walker->owner->found) {
        if (result != HOOK_PASSES || !found_runtime_is_attached(*found))
            continue;

        const struct runtime *runtime = (*found)->process.runtime;

        step.is_generated = module->perf_map || (runtime->has_own_file_format && !module->binary);
        if (!runtime->step || (!step.is_generated && module != (*found)->module))
            continue;
        step.machine = &walk->machine;
        step.is_call = walk->site.is_call;
        step.time = walker->sample->is_asleep ? clock_monotonic() : walker->sample->time;
        step.count = 0;
        result = take_step(*found, &step, walk, out);
    }
    return result;
}

static bool get_capture(struct mixed_walker *walker, struct runtime_process *process)
{
    const struct snapshot *snapshot = walker->sample->snapshot;
    struct capture *capture = &walker->capture;

    capture->count = 0;
    if (snapshot->capture_size >= CAPTURE_SIZE(0)) {
        size_t size = MIN(snapshot->capture_size, sizeof(*capture));

        memcpy(capture, snapshot->capture, size);
        capture->count = MIN(capture->count, (size - CAPTURE_SIZE(0)) / sizeof(*capture->records));
    } else if (walker->sample->is_asleep) {
        uint64_t thread_pointer = process->runtime->find_thread_pointer(
            process, snapshot->registers.values[REGISTER_SP], walker->sample->is_main_thread);

        if (thread_pointer)
            stopped_capture_take(&process->capture, thread_pointer, process->target.read,
                                 process->target.context, capture);
    }
    return capture->count;
}

/*
 * Without markers each frame has a call of the interpreter to itself. One more call than frames is
 * one that is just starting or ending, so where both lists are whole they are paired from outside.
 */
static bool place_by_count(struct mixed_walker *walker, bool is_whole)
{
    size_t count = walker->unwound.count, calls = 0, frame = 0;

    for (size_t i = 0; i < count; i++)
        calls += role_of(walker, walker->walked[i]) == ROLE_INTERPRETER;
    if (!calls && (walker->unwound.is_complete || walker->sample->is_asleep))
        return false;

    ssize_t spare = is_whole ? (ssize_t)calls - (ssize_t)walker->heap_count : 0;

    for (size_t i = 0; i < count; i++) {
        if (role_of(walker, walker->walked[i]) != ROLE_INTERPRETER || spare-- > 0)
            continue;
        for (; spare < 0 && frame < walker->heap_count; spare++)
            walker->heap_frames[frame++].place = i;
    }
    while (frame < walker->heap_count)
        walker->heap_frames[frame++].place = count;
    return true;
}

/* For a capture that ended before it came to where the interpreter was called. */
static bool place_in_first_call(struct mixed_walker *walker)
{
    size_t place = 0;

    while (place < walker->unwound.count &&
           role_of(walker, walker->walked[place]) != ROLE_INTERPRETER)
        place++;
    for (size_t i = 0; i < walker->heap_count; i++)
        walker->heap_frames[i].place = place;
    return place < walker->unwound.count ||
           !(walker->unwound.is_complete || walker->sample->is_asleep);
}

/* The native frame whose part of the stack holds `marker`, from `place` outwards. */
static size_t place_of_marker(const struct mixed_walker *walker, size_t place, uint64_t marker)
{
    const struct snapshot *snapshot = walker->sample->snapshot;
    uint64_t sp = snapshot->registers.values[REGISTER_SP];
    size_t count = walker->unwound.count;

    /* Which thread a sleeper is, in the runtime, is a guess that only this can confirm. */
    if (marker < sp || (walker->sample->is_asleep && marker - sp >= snapshot->stack_size && !place))
        return NOT_PLACED;
    while (place + 1 < count && walker->stack_pointers[place + 1] <= marker)
        place++;
    if (place + 1 < count)
        return place;
    return walker->unwound.is_complete ? NOT_PLACED : count;
}

/* False if they are not of this stack. */
static bool place_heap_frames(struct mixed_walker *walker, struct runtime_process *process)
{
    const struct capture *capture = &walker->capture;
    size_t placed = 0, place = 0;
    uint64_t context = 0;
    bool has_markers = false, has_entries = false;

    for (const struct capture_record *record = capture->records;
         record < capture->records + capture->count; record++) {
        has_entries |= record->position == RECORD_MARKER && walker->heap_count;
        if (record->position == RECORD_CONTEXT) {
            context = record->object;
        } else if (record->position != RECORD_MARKER) {
            uint32_t source = process->runtime->describe(process, *record, context);

            if (source != NO_SOURCE)
                walker->heap_frames[walker->heap_count++] = (struct heap_frame){source, 0};
        } else if (record->object && placed < walker->heap_count) {
            size_t found = place_of_marker(walker, place, record->object);

            if (found == NOT_PLACED && !has_markers)
                return false;
            place = found == NOT_PLACED ? place : found;
            has_markers = true;
            while (placed < walker->heap_count)
                walker->heap_frames[placed++].place = place;
        }
    }
    if (!has_entries)
        return place_in_first_call(walker);
    if (!has_markers)
        return place_by_count(walker,
                              walker->unwound.is_complete && capture->flags & CAPTURE_IS_WHOLE);
    while (placed < walker->heap_count)
        walker->heap_frames[placed++].place = MIN(place + 1, walker->unwound.count);
    return true;
}

static void add_heap_frames(struct mixed_walker *walker, struct found_runtime *found)
{
    if (walker->heap_count || !found_runtime_is_attached(found) ||
        !found->process.runtime->describe || !get_capture(walker, &found->process))
        return;
    walker->captured_by = found;
    if (!place_heap_frames(walker, &found->process) || !walker->heap_count) {
        walker->heap_count = 0;
    } else if (!(walker->capture.flags & CAPTURE_IS_WHOLE)) {
        walker->unwound.count = walker->heap_frames[walker->heap_count - 1].place;
        walker->unwound.is_complete = false;
    }
}

/* The stack is put together from the outside, at the end of the caller's array. */
struct assembly {
    struct frame *next, *limit;
    bool has_source, is_cut;
    bool shows_own; /* it is within the collector or the compiler */
};

static void put(struct assembly *assembly, struct frame frame)
{
    assembly->is_cut |= assembly->next == assembly->limit;
    if (!assembly->is_cut)
        *--assembly->next = frame;
}

static void put_activity(struct assembly *assembly, struct found_runtime *found,
                         enum native_role role)
{
    struct runtime_process *process = &found->process;
    const char *name = role == ROLE_COLLECTOR ? "[garbage collection]" : "[compilation]";

    put(assembly,
        source_frames_frame(
            process->sources,
            runtime_source(process, source_frames_add_text(process->sources, name), 0, 0)));
    assembly->shows_own = true;
}

static void put_native(struct mixed_walker *walker, struct assembly *assembly, struct frame frame)
{
    struct found_runtime *found =
        frame.module->runtime ? walker->owner->found[frame.module->runtime - 1] : NULL;
    enum native_role role = role_of(walker, frame);

    /* The trampolines of Python's -X perf would name each function a second time. */
    if (walker->heap_count && frame.module->perf_map && jit_module_is_pythons(frame.module))
        return;
    if (found && !assembly->has_source && !assembly->shows_own &&
        found->process.runtime->thread_roles)
        role = MAX(role,
                   role_by_name(found->process.runtime->thread_roles, walker->sample->thread_name));
    if (found && role >= ROLE_COLLECTOR && !assembly->shows_own)
        put_activity(assembly, found, role);
    if (role <= ROLE_INTERPRETER && assembly->has_source && !assembly->shows_own)
        frame = frame_as_runtimes_own(frame);
    put(assembly, frame);
}

static struct unwound assemble(struct mixed_walker *walker, struct frame *frames, size_t capacity)
{
    size_t heap = walker->heap_count, count = walker->unwound.count;
    /* With room for an activity's frame beside each. */
    struct frame *end = frames + MIN(2 * (count + heap) + 1, capacity);
    struct assembly assembly = {end, frames, .has_source = heap > 0};

    for (size_t i = 0; i < count && !assembly.has_source; i++)
        assembly.has_source = frame_is_in_source(walker->walked[i]);
    for (size_t i = count + 1; i-- > 0;) {
        if (i < count && walker->walked[i].module->sources) {
            assembly.shows_own &= !frame_is_in_source(walker->walked[i]);
            put(&assembly, walker->walked[i]);
        } else if (i < count) {
            put_native(walker, &assembly, walker->walked[i]);
        }
        for (; heap && walker->heap_frames[heap - 1].place >= i; heap--) {
            put(&assembly, source_frames_frame(walker->captured_by->process.sources,
                                               walker->heap_frames[heap - 1].source));
            assembly.shows_own = false;
            if (heap == 1 && walker->capture.flags & CAPTURE_IS_COLLECTING)
                put_activity(&assembly, walker->captured_by, ROLE_COLLECTOR);
        }
    }
    memmove(frames, assembly.next, (end - assembly.next) * sizeof(*frames));
    return (struct unwound){end - assembly.next, walker->unwound.is_complete && !assembly.is_cut};
}

struct unwound mixed_walk(struct mixed_walker *walker, struct unwinder *unwinder,
                          struct process_runtimes *owner, const struct mixed_sample *sample,
                          struct frame *frames, size_t capacity)
{
    struct unwind_hook hook = {offer_step, walker, walker->stack_pointers};

    process_runtimes_trim(owner);
    walker->owner = owner;
    walker->sample = sample;
    walker->heap_count = 0;
    walker->unwound =
        unwind_with_hook(unwinder, owner->space, sample->snapshot, &hook, walker->walked,
                         capacity - MIN(capacity / 2, 2 * CAPTURE_RECORD_LIMIT));
    TABLE_EACH (found, owner->found) {
        if (*found)
            found_runtime_tell(*found, sample->process_name);
        add_heap_frames(walker, *found);
    }
    return assemble(walker, frames, capacity);
}
