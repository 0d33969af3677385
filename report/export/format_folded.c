/* One line for each stack, as flame graph tools read them: "process;outermost;innermost COUNT". */
#include "report/export/formats.h"

#include "common/intern.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>

/* Stacks by their text alone: those that differ in addresses or modules are one line. */
struct path {
    uint32_t caller, name, depth;
};

struct folded_line {
    uint32_t process, path, side;
    uint64_t weight;
};

struct folding {
    struct intern names, path_numbers, line_numbers;
    ARRAY(struct path) paths; /* path 0 is empty */
    ARRAY(struct folded_line) lines;
};

static void folding_auto(struct folding *folding)
{
    intern_release(&folding->names);
    intern_release(&folding->path_numbers);
    intern_release(&folding->line_numbers);
    ARRAY_RELEASE(&folding->paths);
    ARRAY_RELEASE(&folding->lines);
}

/* The format has no escapes. Brendan Gregg's scripts also turn a semicolon into a colon. */
static uint32_t add_name(struct folding *folding, const char *name, const char *suffix)
{
    AUTO_FREE char *printable = text_printable(*name ? name : UNKNOWN_FRAME);
    AUTO_FREE char *text = text_format("%s%s", printable, suffix);

    for (char *at = text; (at = strchr(at, ';'));)
        *at = ':';
    return intern_add_text(&folding->names, text);
}

static uint32_t add_path(struct folding *folding, uint32_t caller, uint32_t name)
{
    bool is_new;
    uint32_t key[] = {caller, name};
    uint32_t number = 1 + intern_add(&folding->path_numbers, key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&folding->paths,
                   (struct path){caller, name, folding->paths.items[caller].depth + 1});
    return number;
}

/* The path of each stack that the view reaches. */
static uint32_t *fold_stacks(struct folding *folding, const struct view *view)
{
    struct profile *profile = view->profile;
    AUTO_FREE bool *is_reached = view_reached_stacks(view);
    AUTO_FREE uint32_t *names = allocate(profile->functions.count, sizeof(*names));
    uint32_t *paths = allocate(profile->stacks.count, sizeof(*paths));

    /* Name 0 is taken here, so in `names` it can stand for "not yet named". */
    ARRAY_PUSH(&folding->paths, (struct path){0});
    paths[STACK_TRUNCATED] = add_path(folding, 0, add_name(folding, TRUNCATED_FRAME, ""));
    for (size_t i = STACK_FIRST; i < profile->stacks.count; i++) {
        const struct profile_stack *stack = &profile->stacks.items[i];
        uint32_t function = profile->frames.items[stack->frame].function;

        if (!is_reached[i])
            continue;
        if (!names[function])
            names[function] = add_name(folding, profile_function_name(profile, function),
                                       profile->functions.items[function].kind->folded_suffix);
        paths[i] = add_path(folding, paths[stack->caller], names[function]);
    }
    paths[STACK_COMPLETE] = add_path(folding, 0, add_name(folding, "", ""));
    return paths;
}

static void fold_samples(struct folding *folding, const struct view *view, uint64_t unit)
{
    struct profile *profile = view->profile;
    AUTO_FREE uint32_t *paths = fold_stacks(folding, view);
    AUTO_FREE uint32_t *processes = allocate(profile->processes.count, sizeof(*processes));

    /* Imported stacks that had no process get none. */
    ARRAY_EACH (process, &profile->processes)
        processes[process - profile->processes.items] = *process->name || process->pid
                                                            ? add_name(folding, process->name, "")
                                                            : intern_add_text(&folding->names, "");
    ARRAY_EACH (sample, &profile->samples) {
        struct folded_line line = {processes[profile->threads.items[sample->thread].process],
                                   paths[sample->stack], view_side(view, sample), 0};
        /* Steal time is no number of events. */
        bool is_unlike = sample->kind == SAMPLE_STOLEN && profile->counted_event;

        if (line.side >= SIDES)
            continue;

        uint32_t key[] = {line.process, line.path, line.side};
        uint32_t number = intern_add(&folding->line_numbers, key, sizeof(key), NULL);

        if (number >= folding->lines.count)
            ARRAY_PUSH(&folding->lines, line);
        folding->lines.items[number].weight += is_unlike ? sample->count * unit : sample->weight;
    }
}

static int compare_names(const struct folding *folding, uint32_t one, uint32_t other)
{
    return one == other
               ? 0
               : strcmp(intern_key(&folding->names, one), intern_key(&folding->names, other));
}

/* By the outermost frame in which they differ. */
static int compare_paths(const struct folding *folding, uint32_t one, uint32_t other)
{
    const struct path *paths = folding->paths.items, *a = &paths[one], *b = &paths[other];
    int by_depth = COMPARE(a->depth, b->depth);

    while (a->depth > b->depth)
        a = &paths[a->caller];
    while (b->depth > a->depth)
        b = &paths[b->caller];
    while (a->caller != b->caller) {
        a = &paths[a->caller];
        b = &paths[b->caller];
    }
    return compare_names(folding, a->name, b->name) ?: by_depth;
}

static int compare_lines(const void *one, const void *other, void *folding)
{
    const struct folded_line *a = one, *b = other;
    int order = compare_names(folding, a->process, b->process);

    order = order ?: compare_paths(folding, a->path, b->path);
    return order ?: COMPARE(a->side, b->side);
}

static void write_frames(const struct folding *folding, const struct folded_line *line, FILE *out)
{
    AUTO(array) ARRAY(uint32_t) names = {0};

    for (uint32_t path = line->path; path; path = folding->paths.items[path].caller)
        ARRAY_PUSH(&names, folding->paths.items[path].name);
    if (intern_key_size(&folding->names, line->process))
        ARRAY_PUSH(&names, line->process);
    while (names.count) {
        fputs_unlocked(intern_key(&folding->names, names.items[--names.count]), out);
        if (names.count)
            putc_unlocked(';', out);
    }
}

void write_folded(const struct view *view, FILE *out)
{
    AUTO(folding) struct folding folding = {0};
    uint64_t unit = view_unit(view);
    /* What rounding takes from one line goes to the next, so that the sums stay right. */
    uint64_t carried[SIDES] = {unit / 2, unit / 2, unit / 2, unit / 2};

    fold_samples(&folding, view, unit);
    if (folding.lines.count)
        qsort_r(folding.lines.items, folding.lines.count, sizeof(struct folded_line), compare_lines,
                &folding);
    ARRAY_EACH (line, &folding.lines) {
        uint64_t weight = line->weight + carried[line->side];

        carried[line->side] = weight % unit;
        if (weight < unit || ferror(out))
            continue;
        write_frames(&folding, line, out);
        if (line->side != SIDE_MAIN)
            fprintf(out, ";%s", view_side_frame(view, line->side));
        fprintf(out, " %" PRIu64 "\n", weight / unit);
    }
}
