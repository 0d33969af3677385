#include "report/import/foreign_profile.h"

#include "common/text.h"

#define KIND(name) VIRTPROF__KIND__KIND_##name
#define KERNEL_START UINT64_C(0xffff000000000000) /* on both architectures */
#define TOTAL_LIMIT (UINT64_C(1) << 62)
#define SAMPLES_BETWEEN_CHECKS 256

/* The frames with which our own exports end a stack. Their texts come first, in this order. */
static const struct {
    const char *name;
    Virtprof__Kind kind;
} markers[] = {
    {"[stolen]", KIND(STOLEN)},
    {"[blocked]", KIND(BLOCKED)},
    {"[runnable]", KIND(RUNNABLE)},
};

struct foreign_profile foreign_profile_of(const char *name, int64_t written_at)
{
    struct foreign_profile profile = {.name = name, .written_at = written_at};

    intern_add_text(&profile.texts, "");
    TABLE_EACH (marker, markers)
        intern_add_text(&profile.texts, marker->name);
    return profile;
}

void foreign_profile_release(struct foreign_profile *profile)
{
    intern_release(&profile->texts);
    intern_release(&profile->frames);
    intern_release(&profile->stacks);
    intern_release(&profile->thread_keys);
    ARRAY_RELEASE(&profile->threads);
    ARRAY_RELEASE(&profile->events);
    ARRAY_RELEASE(&profile->samples);
    ARRAY_EACH (note, &profile->notes)
        free(*note);
    ARRAY_RELEASE(&profile->notes);
}

uint32_t foreign_add_text(struct foreign_profile *profile, struct text_span text)
{
    size_t size = span_size(text) ? strnlen(text.start, span_size(text)) : 0;

    if (size > STRING_SIZE_LIMIT && !profile->has_cut_text) {
        profile->has_cut_text = true;
        ARRAY_PUSH(&profile->notes, text_format("names were cut to %d bytes", STRING_SIZE_LIMIT));
    }
    return size ? intern_add(&profile->texts, text.start, MIN(size, STRING_SIZE_LIMIT), NULL) : 0;
}

uint32_t foreign_add_frame(struct foreign_profile *profile, struct foreign_frame frame)
{
    return intern_add(&profile->frames, &frame, sizeof(frame), NULL);
}

uint32_t foreign_add_thread(struct foreign_profile *profile, struct foreign_thread thread)
{
    bool is_new;
    uint32_t number = intern_add(&profile->thread_keys, &thread, sizeof(thread), &is_new);

    if (is_new)
        ARRAY_PUSH(&profile->threads, thread);
    return number;
}

static bool is_kernel(struct text_span path, uint64_t address)
{
    return span_starts_with(path, "[kernel") || span_ends_with(path, "vmlinux") ||
           (address >= KERNEL_START && !span_equals(path, "[vsyscall]"));
}

struct foreign_frame foreign_frame_in(struct foreign_profile *profile, struct text_span path,
                                      uint64_t address)
{
    struct foreign_frame frame = {0};

    if (is_kernel(path, address)) {
        frame.module_kind = VIRTPROF__MODULE_KIND__MODULE_KIND_KERNEL;
        if (!span_starts_with(path, "[") || span_starts_with(path, "[kernel") ||
            span_equals(path, "[unknown]"))
            path = memmem(path.start, span_size(path), ".ko", 3) ? path : span_of("[kernel]");
    } else if (span_ends_with(path, ".map") && memmem(path.start, span_size(path), "perf-", 5)) {
        /* Its name has the PID, which would keep one run from matching the next. */
        frame.module_kind = VIRTPROF__MODULE_KIND__MODULE_KIND_JIT;
        path = span_of("[jit]");
    } else if (span_equals(path, "[unknown]")) {
        path.end = path.start;
    } else if (span_ends_with(path, " (deleted)")) {
        path.end -= strlen(" (deleted)");
    }
    frame.path = foreign_add_text(profile, path);
    return frame;
}

void foreign_place_frame(struct foreign_profile *profile, struct foreign_frame *frame,
                         struct text_span file, uint32_t line)
{
    frame->file = foreign_add_text(profile, file);
    frame->line = frame->file ? line : 0;
    if (span_ends_with(file, ".py") || span_starts_with(file, "<frozen ")) {
        frame->kind = VIRTPROF__FRAME_KIND__FRAME_KIND_PYTHON;
        frame->path = frame->file;
    }
}

bool foreign_add_event(struct foreign_profile *profile, struct foreign_event event,
                       struct error *error)
{
    if (profile->events.count == SAMPLE_TYPE_LIMIT)
        return error_set(error, "it has over %d events", SAMPLE_TYPE_LIMIT);
    ARRAY_EACH (other, &profile->events)
        if (event.kind == KIND(USED) && other->kind == KIND(USED))
            event.kind = KIND(OTHER);
    if (event.kind == KIND(OTHER) || !event.period || event.period > SAMPLE_WEIGHT_LIMIT)
        event.period = 1;
    ARRAY_PUSH(&profile->events, event);
    return true;
}

bool foreign_check_size(const struct foreign_profile *profile, size_t more, struct error *error)
{
    size_t size = more + profile->samples.count * sizeof(struct foreign_sample) +
                  intern_memory(&profile->texts) + intern_memory(&profile->frames) +
                  intern_memory(&profile->stacks) + 2 * intern_memory(&profile->thread_keys);

    if (size <= FOREIGN_MEMORY_LIMIT)
        return true;
    error_set(error, "it needs over %zu MiB of memory", FOREIGN_MEMORY_LIMIT / MIB);
    return error_remedy(error, "split it, as with 'perf script --time', and name all the parts");
}

static bool add_to_totals(struct foreign_profile *profile, const struct foreign_sample *sample,
                          struct error *error)
{
    if (MAX(sample->weight, sample->count) > SAMPLE_WEIGHT_LIMIT)
        return error_set(error, "a value is over the limit of 2^48");
    profile->total_count += sample->count;
    profile->total_weights[sample->event] += sample->weight;
    return MAX(profile->total_count, profile->total_weights[sample->event]) <= TOTAL_LIMIT ||
           error_set(error, "the values add up to over the limit of 2^62");
}

bool foreign_add_sample(struct foreign_profile *profile, struct foreign_sample sample,
                        const frame_list *frames, struct error *error)
{
    const uint32_t *first = frames->items;
    size_t depth = frames->count;

    if (depth > STACK_DEPTH_LIMIT)
        return error_set(error, "a stack has over %d frames", STACK_DEPTH_LIMIT);
    if (!add_to_totals(profile, &sample, error))
        return false;
    sample.kind = profile->events.items[sample.event].kind;

    uint32_t marker = depth ? foreign_frame(profile, *first).name - 1 : UINT32_MAX;

    if (sample.kind != KIND(OTHER) && marker < LENGTH(markers)) {
        sample.kind = markers[marker].kind;
        first++;
        depth--;
    }

    bool is_new;

    sample.stack = intern_add(&profile->stacks, depth ? (const void *)first : "",
                              depth * sizeof(*first), &is_new);
    ARRAY_PUSH(&profile->samples, sample);
    return (!is_new && profile->samples.count % SAMPLES_BETWEEN_CHECKS) ||
           foreign_check_size(profile, 0, error);
}
