/* A profile's modules, functions, frames and stacks. */
#include "report/profile/profile_index.h"

#include "common/text.h"
#include "proto/long_name.h"
#include "report/symbolize/demangle.h"

#include <inttypes.h>

uint32_t profile_add_module(struct profile *profile, struct profile_module module)
{
    uint32_t number;

    module.build_id = profile_keep(profile, module.build_id, module.build_id_size);
    if (!IS_NEW(profile, MODULES, &number, module.kind, adopt(profile, &module.path),
                (uintptr_t)module.build_id))
        return number;

    const char *name = *module.path == '[' ? module.path : text_basename(module.path);

    module.name = profile_text(profile, *name ? name : "[unknown]");
    module.rejection = filter_takes_module(profile->filter, *name ? module.path : module.name)
                           ? REJECTED_NOT
                           : REJECTED_MODULE;
    module.source_map = NULL;
    module.was_sought = module.was_looked_for = false;
    ARRAY_PUSH(&profile->modules, module);
    return number;
}

const char *profile_function_name(struct profile *profile, uint32_t function)
{
    struct profile_function *named = &profile->functions.items[function];

    if (!named->name) {
        AUTO_FREE char *name = *named->raw_name
                                   ? demangle(named->raw_name)
                                   : text_format("%s+0x%" PRIx64, named->module_name, named->start);

        named->name = name ? profile_text(profile, name) : named->raw_name;
    }
    return named->name;
}

static bool is_named(struct profile *profile, uint32_t function, const string_list *patterns)
{
    return patterns->count &&
           filter_names_function(patterns, profile_function_name(profile, function),
                                 profile->functions.items[function].raw_name);
}

static uint32_t add_function(struct profile *profile, struct profile_function function)
{
    uint32_t number;

    if (!IS_NEW(profile, FUNCTIONS, &number, (uintptr_t)function.module_name,
                adopt(profile, &function.raw_name), function.start, (uintptr_t)function.kind))
        return number;

    ARRAY_PUSH(&profile->functions, function);
    profile->functions.items[number].is_wanted =
        is_named(profile, number, &profile->filter->functions);
    profile->functions.items[number].is_excluded =
        is_named(profile, number, &profile->filter->excluded);
    return number;
}

/* What is only at hand serves for inlined calls, but no file is fetched for those alone. */
static struct source_map *source_map_of(struct profile *profile, struct profile_module *module,
                                        bool has_name)
{
    enum source_worth needed = profile->detail ? WORTH_LINES
                               : has_name      ? WORTH_NOTHING
                                               : WORTH_NAMES;
    enum source_worth wanted = profile->adds_inlined ? WORTH_LINES : needed;

    /* A kernel frame's address is an offset in its function, which a debug file cannot place. */
    if (!wanted || !profile->debug_search ||
        module->kind != VIRTPROF__MODULE_KIND__MODULE_KIND_FILE)
        return NULL;
    if (!module->source_map && !(needed ? module->was_sought : module->was_looked_for)) {
        module->was_looked_for = true;
        module->was_sought = needed;
        module->source_map = debug_search_find(profile->debug_search, module->build_id,
                                               module->build_id_size, module->path, wanted, needed);
    }
    return module->source_map;
}

static uint32_t add_frame(struct profile *profile, struct profile_frame frame, bool *was_added)
{
    *was_added = IS_NEW(profile, FRAMES, &frame.innermost, frame.address,
                        (uint64_t)frame.module << 32 | frame.function,
                        (uint64_t)frame.line << 32 | frame.inlined_in, (uintptr_t)frame.file);
    if (*was_added)
        ARRAY_PUSH(&profile->frames, frame);
    return frame.innermost;
}

/* Gives a new frame its line, and the frames that were inlined in it. */
static void add_places(struct profile *profile, struct source_map *map, uint32_t outermost)
{
    struct profile_frame frame = profile->frames.items[outermost];
    struct profile_function function = {.module_name = profile->modules.items[frame.module].name,
                                        .kind = profile->functions.items[frame.function].kind};
    struct source_place places[INLINE_DEPTH_LIMIT];
    size_t count = source_map_places(map, frame.address, places);
    uint32_t number = outermost;
    bool was_added;

    for (size_t i = 0; i < (profile->detail == DETAIL_LINES ? 1 : count); i++) {
        if (i) {
            function.raw_name = places[i].function ?: "[inlined]";
            frame.function = add_function(profile, function);
            frame.inlined_in = number;
            number = add_frame(profile, frame, &was_added);
        }
        if (!profile->detail)
            continue;
        profile->frames.items[number].file =
            places[i].file ? profile_text(profile, places[i].file) : NULL;
        profile->frames.items[number].line = places[i].file ? places[i].line : 0;
        profile->frames.items[number].start_line = places[i].start_line;
    }
    profile->frames.items[outermost].innermost = number;
}

uint32_t profile_add_frame(struct profile *profile, struct source_frame given)
{
    /* Shown, it is the same function as in a stack that has none of the language's. */
    if (given.kind == VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME &&
        profile->filter->keeps_runtime_frames)
        given.kind = VIRTPROF__FRAME_KIND__FRAME_KIND_OF_MODULE;

    struct profile_module *in = &profile->modules.items[given.module];
    bool has_name = given.raw_name && *given.raw_name, was_added;
    bool is_thinned = given.line == LINE_THINNED;
    bool has_own_place =
        (profile->detail || profile->keeps_source_places) && given.file && *given.file;
    struct source_map *map = source_map_of(profile, in, has_name);
    bool has_places =
        map && !is_thinned &&
        (profile->detail || (profile->adds_inlined && source_map_worth(map) == WORTH_LINES));
    AUTO_FREE char *long_name = long_name_unpack(given.raw_name);
    const char *name = has_name ? given.raw_name : map ? source_map_name(map, given.address) : NULL;
    struct profile_function function = {
        .module_name = in->name,
        .raw_name = long_name ?: name,
        .start = name ? 0 : given.address - given.depth,
        .kind = frame_kind_of(given.kind, in->kind),
    };
    /* Most stacks differ only in their addresses, and most views show none. */
    bool keeps_address = profile->detail || has_places || profile->time_step == TIME_STEP_EXACT;
    struct profile_frame frame = {
        .module = given.module,
        .function = add_function(profile, function),
        .address = keeps_address ? given.address : 0,
        .file = has_own_place ? profile_text(profile, given.file) : NULL,
        .line = has_own_place && !is_thinned ? given.line : 0,
        .inlined_in = NO_FRAME,
    };
    uint32_t number = add_frame(profile, frame, &was_added);

    if (was_added && has_places && !has_own_place)
        add_places(profile, map, number);
    return profile->frames.items[number].innermost;
}

/* `caller` with one more frame, as the filter judges that. */
static struct profile_stack judged_stack(const struct profile *profile, uint32_t frame,
                                         uint32_t caller)
{
    const struct profile_frame *innermost = &profile->frames.items[frame];
    const struct profile_function *function = &profile->functions.items[innermost->function];
    struct profile_stack stack = profile->stacks.items[caller];

    stack.has_guess |= function->kind == frame_kind_of(VIRTPROF__FRAME_KIND__FRAME_KIND_GUESS, 0);
    stack.has_wanted_function |= function->is_wanted;
    stack.has_excluded_function |= function->is_excluded;
    stack.rejection = profile->modules.items[innermost->module].rejection;
    if (!stack.rejection && profile->filter->functions.count && !stack.has_wanted_function)
        stack.rejection = REJECTED_FUNCTION;
    if (!stack.rejection && stack.has_excluded_function)
        stack.rejection = REJECTED_EXCLUDED;
    return stack;
}

static uint32_t add_stack(struct profile *profile, uint32_t frame, uint32_t caller)
{
    uint32_t number;

    if (!IS_NEW(profile, STACKS, &number, (uint64_t)frame << 32 | caller))
        return number;

    struct profile_stack stack = judged_stack(profile, frame, caller);

    stack.frame = frame;
    stack.caller = caller;
    ARRAY_PUSH(&profile->stacks, stack);
    return number;
}

/*
 * A hidden frame is still judged, so its caller may get a twin with another verdict. A kernel
 * thread keeps its outermost frame.
 */
static uint32_t add_hidden_frame(struct profile *profile, uint32_t frame, uint32_t caller)
{
    struct profile_stack twin = judged_stack(profile, frame, caller);
    uint32_t number;

    if (caller < STACK_FIRST)
        return add_stack(profile, frame, caller);
    if (!filter_judges_stacks(profile->filter) &&
        twin.has_guess == profile->stacks.items[caller].has_guess)
        return caller;
    if (IS_NEW(profile, STACKS, &number, (uint64_t)twin.frame << 32 | twin.caller, twin.rejection,
               twin.has_wanted_function, twin.has_excluded_function, twin.has_guess))
        ARRAY_PUSH(&profile->stacks, twin);
    return number;
}

uint32_t profile_add_stack(struct profile *profile, uint32_t frame, uint32_t caller)
{
    const struct frame_kind *kind =
        profile->functions.items[profile->frames.items[frame].function].kind;
    uint32_t frames[INLINE_DEPTH_LIMIT];
    size_t count = 0;

    if (kind == frame_kind_of(VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME, 0) && !profile->keeps_all)
        return caller;
    if (kind == frame_kind_of(VIRTPROF__FRAME_KIND__FRAME_KIND_GUESS, 0) &&
        !profile->filter->marks_guesses)
        return caller < STACK_FIRST ? caller : add_hidden_frame(profile, frame, caller);
    if (kind->is_kernel && profile->filter->hides_kernel)
        return add_hidden_frame(profile, frame, caller);
    for (; frame != NO_FRAME; frame = profile->frames.items[frame].inlined_in)
        frames[count++] = frame;
    while (count)
        caller = add_stack(profile, frames[--count], caller);
    return caller;
}
