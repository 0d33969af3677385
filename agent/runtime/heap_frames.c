/* Finds, for each frame of a capture, the native frame that it ran in. */
#include "agent/broker/current_input.h"
#include "agent/runtime/mixed_walker.h"
#include "agent/symbols/module_internal.h"

#define NOT_PLACED SIZE_MAX
#define ROOT_REACH 256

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
        struct stopped_thread thread = {0};

        if (process->runtime->find_thread_pointer)
            thread.thread_pointer = process->runtime->find_thread_pointer(
                process, snapshot->registers.values[REGISTER_SP], walker->sample->is_main_thread);
        stopped_capture_take(&process->capture, thread, process->target.read,
                             process->target.context, capture);
    }
    return capture->count;
}

static struct range interpreter_of(struct found_runtime *found)
{
    struct runtime_process *process = &found->process;
    struct frame_entry entry;

    if (process->interpreter_address && !process->interpreter.end) {
        if (binary_find_frame_entry(found->module->binary,
                                    process->interpreter_address - found->bias, &entry))
            process->interpreter = entry.code;
        process->interpreter_address = 0;
        input_end();
    }
    return process->interpreter;
}

static bool is_in_interpreter(struct mixed_walker *walker, size_t place)
{
    if (place >= walker->unwound.count ||
        walker->walked[place].module != walker->captured_by->module)
        return false;
    return mixed_walker_role(walker, walker->walked[place]) == ROLE_INTERPRETER ||
           range_holds(interpreter_of(walker->captured_by), walker->walked[place].address);
}

static bool is_compiled(const struct mixed_walker *walker, size_t place)
{
    return memcmp(&walker->walked[place], &walker->compiled, sizeof(walker->compiled)) == 0;
}

/* A JIT's code is a call of its own, unless the interpreter ran it, itself or through a helper. */
static bool is_call(struct mixed_walker *walker, size_t place)
{
    if (is_compiled(walker, place))
        return !is_in_interpreter(walker, place + 1) && !is_in_interpreter(walker, place + 2);
    return is_in_interpreter(walker, place);
}

/*
 * For frames whose call is not to be seen: it is starting or ending, or is in a part that the
 * compiler has split off. They go at the runtime's innermost function, but outside its collector.
 */
static size_t place_of_unseen_call(struct mixed_walker *walker, size_t first_seen)
{
    size_t place = NOT_PLACED;

    for (size_t i = 0; i < first_seen; i++) {
        if (walker->walked[i].module != walker->captured_by->module)
            continue;
        place =
            mixed_walker_role(walker, walker->walked[i]) >= ROLE_COLLECTOR ? i + 1 : MIN(place, i);
    }
    return place;
}

/*
 * Where markers have no address, the calls that they count are paired with those in the native
 * stack. One more on either side is the innermost, so whole lists are paired from outside.
 */
static bool place_by_count(struct mixed_walker *walker)
{
    const struct mixed_sample *sample = walker->sample;
    size_t count = walker->unwound.count, seen = 0, frame = 0;
    bool is_whole = walker->unwound.is_complete && walker->capture.flags & CAPTURE_IS_WHOLE;

    for (size_t i = 0; i < count; i++)
        if (is_call(walker, i))
            walker->calls[seen++] = i;

    /* Only a call confirms that the frames are this thread's, where that is a guess. */
    if (!seen &&
        (walker->capture.flags & CAPTURE_IS_GLOBAL ? !sample->is_main_thread : sample->is_asleep))
        return false;

    ssize_t captured = (ssize_t)walker->heap_frames[walker->heap_count - 1].call + 1;
    ssize_t call = is_whole ? captured - (ssize_t)seen : 0;
    size_t unseen =
        call > 0 ? place_of_unseen_call(walker, seen ? walker->calls[0] : count) : NOT_PLACED;

    if (!seen && walker->unwound.is_complete && unseen == NOT_PLACED)
        return false;
    while (unseen != NOT_PLACED && frame < walker->heap_count &&
           (ssize_t)walker->heap_frames[frame].call < call)
        walker->heap_frames[frame++].place = unseen;
    for (size_t i = 0; i < seen; i++, call++)
        while (frame < walker->heap_count && (ssize_t)walker->heap_frames[frame].call <= call)
            walker->heap_frames[frame++].place = walker->calls[i];
    while (frame < walker->heap_count)
        walker->heap_frames[frame++].place = count;
    return true;
}

/* Beyond the copy, where frames have no stack pointer, the next call is taken. */
static size_t place_beyond_copy(struct mixed_walker *walker, size_t from)
{
    while (from < walker->unwound.count && !is_call(walker, from))
        from++;
    return from == walker->unwound.count && walker->unwound.is_complete ? NOT_PLACED : from;
}

/* The native frame whose part of the stack holds `marker`, from `place` outwards. */
static size_t place_of_marker(struct mixed_walker *walker, size_t place, bool is_taken,
                              uint64_t marker)
{
    const struct snapshot *snapshot = walker->sample->snapshot;
    uint64_t sp = snapshot->registers.values[REGISTER_SP];
    size_t count = walker->unwound.count;

    /* Which thread a sleeper is, in the runtime, is a guess that only this can confirm. */
    if (marker < sp || (walker->sample->is_asleep && marker - sp >= snapshot->stack_size && !place))
        return NOT_PLACED;
    for (; place + 1 < count && walker->stack_pointers[place + 1] <= marker; place++)
        is_taken = false;
    if (place + 1 < count && walker->stack_pointers[place + 1] == UINT64_MAX)
        return place_beyond_copy(walker, place + is_taken);
    if (place + 1 < count)
        return place;
    return walker->unwound.is_complete ? NOT_PLACED : count;
}

/* Whether the walk ended in the frame that has `root` at the top of the stack. */
static bool has_reached(const struct mixed_walker *walker, uint64_t root)
{
    size_t count = walker->unwound.count;

    return count && walker->walked[count - 1].module == walker->captured_by->module &&
           root - walker->stack_pointers[count - 1] < ROOT_REACH;
}

/* False if they are not of this stack. */
static bool place_heap_frames(struct mixed_walker *walker, struct runtime_process *process)
{
    const struct capture *capture = &walker->capture;
    struct capture_record context[CONTEXT_SLOTS] = {0};
    size_t placed = 0, place = 0, call = 0;
    bool has_markers = false;

    for (const struct capture_record *record = capture->records;
         record < capture->records + capture->count; record++) {
        if (runtime_take_context(context, *record))
            continue;
        if (record->position == RECORD_ROOT) {
            walker->unwound.is_complete |= has_reached(walker, record->object);
        } else if (record->position != RECORD_MARKER) {
            uint32_t source = process->runtime->describe(process, *record, context);

            if (source != NO_SOURCE)
                walker->heap_frames[walker->heap_count++] = (struct heap_frame){source, call, 0};
        } else if (!record->object) {
            call += walker->heap_count > 0;
        } else if (placed < walker->heap_count) {
            size_t found = place_of_marker(walker, place, has_markers, record->object);

            if (found == NOT_PLACED && !has_markers)
                return false;
            place = found == NOT_PLACED ? place : found;
            has_markers = true;
            while (placed < walker->heap_count)
                walker->heap_frames[placed++].place = place;
        }
    }
    if (!has_markers)
        return walker->heap_count && place_by_count(walker);
    while (placed < walker->heap_count)
        walker->heap_frames[placed++].place = MIN(place + 1, walker->unwound.count);
    return true;
}

/* A JIT stores its position only now and then, so the line that it last stored may be long past. */
static void drop_stale_line(struct mixed_walker *walker)
{
    struct heap_frame *innermost = walker->heap_frames;

    for (size_t i = 0; i <= innermost->place && i < walker->unwound.count; i++)
        if (is_compiled(walker, i)) {
            innermost->source =
                source_frames_without_line(walker->captured_by->process.sources, innermost->source);
            return;
        }
}

void heap_frames_add(struct mixed_walker *walker, struct found_runtime *found)
{
    if (walker->heap_count || !found_runtime_is_attached(found) ||
        !found->process.runtime->describe || !get_capture(walker, &found->process))
        return;
    walker->captured_by = found;
    if (!place_heap_frames(walker, &found->process)) {
        walker->heap_count = 0;
        return;
    }
    drop_stale_line(walker);
    if (!(walker->capture.flags & CAPTURE_IS_WHOLE)) {
        walker->unwound.count = walker->heap_frames[walker->heap_count - 1].place;
        walker->unwound.is_complete = false;
    }
}
