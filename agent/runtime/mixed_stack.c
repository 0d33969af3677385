#include "agent/runtime/mixed_walker.h"
#include "agent/unwind/walk.h"
#include "common/clock.h"
#include "proto/segment.h"

#include <fnmatch.h>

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

enum native_role mixed_walker_role(struct mixed_walker *walker, struct frame frame)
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

static enum hook_result take_step(struct mixed_walker *walker, struct found_runtime *found,
                                  struct runtime_step *step, struct walk *walk,
                                  struct hook_frames *out)
{
    enum step_outcome outcome = found->process.runtime->step(&found->process, step);

    if (outcome == STEP_NOT_OURS)
        return HOOK_PASSES;
    if (!step->is_generated)
        out->frames[out->count++] = walk->site.frame;
    for (size_t i = 0; i < step->count && out->count < out->capacity; i++)
        out->frames[out->count++] = source_frames_frame(found->process.sources, step->sources[i]);
    if (found->process.runtime->describe && out->count)
        walker->compiled = out->frames[out->count - 1];
    if (outcome == STEP_TO_NOWHERE)
        return HOOK_ENDS;

    struct step taken = {walk_site_of(walk, step->caller.ip, !step->caller.was_interrupted),
                         step->caller.ip, step->caller.sp, step->caller.fp};

    /* Generated code may run in the frame of the function that jumped to it. */
    bool must_rise =
        walk->site.is_call && (taken.site.is_call || taken.site.frame.module->perf_map);

    if (frame_is_unmapped(taken.site.frame) ||
        taken.sp < walk->state.registers.values[REGISTER_SP] + must_rise)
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
        step.state = &walk->state;
        step.is_call = walk->site.is_call;
        step.is_asleep = walker->sample->is_asleep;
        step.time = step.is_asleep ? clock_monotonic() : walker->sample->time;
        step.is_shared =
            runtime->has_shared_code &&
            address_space_is_shared(walk->space, walk->state.registers.values[REGISTER_IP]);
        step.count = 0;
        result = take_step(walker, *found, &step, walk, out);
    }
    return result;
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
    enum native_role role = mixed_walker_role(walker, frame);

    /* The trampolines of Python's -X perf would name each function a second time. */
    if (walker->heap_count && frame.module->is_pythons)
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
    walker->compiled = (struct frame){0};
    walker->unwound =
        unwind_with_hook(unwinder, owner->space, sample->snapshot, &hook, walker->walked,
                         capacity - MIN(capacity / 2, 2 * CAPTURE_RECORD_LIMIT));
    TABLE_EACH (found, owner->found) {
        if (*found)
            found_runtime_tell(*found, sample->process_name);
        heap_frames_add(walker, *found);
    }
    return assemble(walker, frames, capacity);
}
