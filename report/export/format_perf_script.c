/*
 * What `perf script` prints, which the Firefox Profiler and speedscope import with threads and
 * time:
 *
 *     nginx 812/813 [001] 1740839400.001000: 1001001 cpu-clock:
 *             4011a0 parse (/usr/sbin/nginx)
 */
#include "report/export/formats.h"
#include "report/export/sample_times.h"

#include "common/clock.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>

/* An imported count may be any number. Beyond this, entries get heavier in place of more. */
#define ENTRIES_OF_A_SUM 100000

/* Lines are made once for each thread and frame, when first needed. */
struct script {
    const struct view *view;
    struct profile *profile;
    bool names_guests;
    char **threads, **frames, **events;
};

static void free_texts(char **texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(texts[i]);
    free(texts);
}

static void script_auto(struct script *script)
{
    free_texts(script->threads, script->profile->threads.count);
    free_texts(script->frames, script->profile->frames.count);
    free_texts(script->events, script->profile->samplings.count);
}

/* The format has no escapes, so characters that readers take for structure become '_'. */
static char *plain(const char *text, const char *structural)
{
    char *printable = text_printable(*text ? text : "[unknown]");

    for (char *at = printable; (at = strpbrk(at, structural));)
        *at = '_';
    return printable;
}

static char *thread_text(const struct script *script, const struct profile_sample *sample)
{
    const struct profile_thread *thread = &script->profile->threads.items[sample->thread];
    const char *guest = profile_guest_of(script->profile, sample)->name;
    AUTO_FREE char *whole = text_format("%s%s%s", thread->name, script->names_guests ? "@" : "",
                                        script->names_guests ? guest : "");
    AUTO_FREE char *name = plain(whole, " #");

    return text_format("%s %u/%u", name, script->profile->processes.items[thread->process].pid,
                       thread->tid);
}

static char *frame_text(struct profile *profile, const struct profile_frame *frame)
{
    const char *path = profile->modules.items[frame->module].path;
    AUTO_FREE char *name = plain(profile_function_name(profile, frame->function), "");
    /* Readers colour the kernel by perf's name for it. */
    AUTO_FREE char *module =
        plain(text_equal(path, "[kernel]") ? "[kernel.kallsyms]" : path, "() ");

    return text_format("\t%16" PRIx64 " %s (%s)\n", frame->address, name, module);
}

static void write_marker(const char *name, FILE *out)
{
    fprintf(out, "\t%16d %s ([unknown])\n", 0, name);
}

static void write_stack(struct script *script, const struct profile_sample *sample, FILE *out)
{
    struct profile *profile = script->profile;
    uint32_t stack = sample->stack;

    if (view_side(script->view, sample) != SIDE_MAIN)
        write_marker(view_side_frame(script->view, view_side(script->view, sample)), out);
    for (; stack >= STACK_FIRST; stack = profile->stacks.items[stack].caller) {
        char **text = &script->frames[profile->stacks.items[stack].frame];

        *text = *text ?: frame_text(profile, profile_frame_of(profile, stack));
        fputs_unlocked(*text, out);
    }
    if (stack == STACK_TRUNCATED || sample->stack == STACK_COMPLETE)
        write_marker(stack == STACK_TRUNCATED ? TRUNCATED_FRAME : UNKNOWN_FRAME, out);
    putc_unlocked('\n', out);
}

static void write_sample(struct script *script, const struct profile_sample *sample, FILE *out)
{
    const char *event = script->profile->samplings.items[sample->sampling].event;
    char **thread = &script->threads[sample->thread], **shown = &script->events[sample->sampling];

    *thread = *thread ?: thread_text(script, sample);
    *shown = *shown
                 ?: plain(script->view->time == VIEW_ON_CPU ? event
                          : script->view->time == VIEW_WALL ? "wall-time"
                                                            : "offcpu-time",
                          " ");
    fprintf(out, "%s [%03u] %" PRId64 ".%06" PRId64 ": %" PRIu64 " %s:\n", *thread, sample->cpu,
            sample->time / SECOND, sample->time % SECOND / MICROSECOND, sample->weight, *shown);
    write_stack(script, sample, out);
}

/* Readers count entries, so unsampled time is not among them. */
static size_t keep_shown_samples(const struct view *view)
{
    size_t kept = 0;

    ARRAY_EACH (sample, &view->profile->samples)
        if (view_side(view, sample) < SIDES && sample->count)
            view->profile->samples.items[kept++] = *sample;
    return view->profile->samples.count = kept;
}

void write_perf_script(const struct view *view, FILE *out)
{
    struct profile *profile = view->profile;
    AUTO(script)
    struct script script = {
        .view = view,
        .profile = profile,
        .names_guests = view_has_several_guests(view),
        .threads = allocate(profile->threads.count, sizeof(char *)),
        .frames = allocate(profile->frames.count, sizeof(char *)),
        .events = allocate(profile->samplings.count, sizeof(char *)),
    };
    AUTO(sample_spreader)
    struct sample_spreader spreader = {profile, profile->samples.items, keep_shown_samples(view),
                                       .piece_limit = ENTRIES_OF_A_SUM};

    batches_sort(profile);
    for (struct profile_sample sample; !ferror(out) && sample_spreader_next(&spreader, &sample);)
        write_sample(&script, &sample, out);
}
