#include "report/annotate/annotation.h"

#include "common/intern.h"
#include "common/text.h"
#include "report/annotate/disassembly.h"
#include "report/annotate/source_lines.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LISTINGS_SHOWN 8
#define ROWS_SHOWN_WHOLE 60
#define CONTEXT_ROWS 3
#define SHORTEST_GAP 4
#define START_TICK (10 * MILLISECOND) /* the unit of a process's start */
#define START_UP_TIME SECOND

enum part {
    PART_LISTING,
    PART_LINE,
    PART_INSTRUCTION,
};

struct tally {
    uint32_t place;                         /* in the array that its part belongs to */
    const struct profile_sample *last_seen; /* a recursive call counts once */
};

struct gathering {
    const struct view *view;
    struct annotation *annotation;
    bool *is_wanted; /* by function */
    struct intern keys;
    ARRAY(struct tally) tallies;
};

static void gathering_auto(struct gathering *gathering)
{
    free(gathering->is_wanted);
    intern_release(&gathering->keys);
    ARRAY_RELEASE(&gathering->tallies);
}

static void rows_release(annotated_rows *rows)
{
    ARRAY_EACH (row, rows)
        free(row->text);
    ARRAY_RELEASE(rows);
}

static void listing_release(struct function_listing *listing)
{
    rows_release(&listing->lines);
    rows_release(&listing->instructions);
    free(listing->source_path);
    ARRAY_EACH (warning, &listing->warnings)
        free(*warning);
    ARRAY_RELEASE(&listing->warnings);
}

void annotation_free(struct annotation *annotation)
{
    if (!annotation)
        return;
    ARRAY_EACH (listing, &annotation->listings)
        listing_release(listing);
    ARRAY_RELEASE(&annotation->listings);
    free(annotation);
}

void listing_warn(struct function_listing *listing, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        must_have(NULL);
    va_end(arguments);
    ARRAY_PUSH(&listing->warnings, text);
}

/* A new one gets `next_place`. Valid until the next call. */
static struct tally *tally_of(struct gathering *gathering, const struct profile_frame *frame,
                              enum part part, uint64_t position, size_t next_place)
{
    uint64_t key[] = {frame->function, frame->module, (uintptr_t)frame->file, part, position};
    uint32_t number = intern_add(&gathering->keys, key, sizeof(key), NULL);

    if (number == gathering->tallies.count)
        ARRAY_PUSH(&gathering->tallies, (struct tally){.place = next_place});
    return &gathering->tallies.items[number];
}

/* One frame of a sample's stack. */
struct visit {
    const struct profile_sample *sample;
    struct amount amount;
    uint32_t stack;
    bool owns_sample;
    bool owns_address; /* it, or a function that was inlined in it */
};

static void count(struct tally *tally, const struct visit *visit, bool is_self, struct amount *self,
                  struct amount *total)
{
    if (is_self)
        amount_add(self, visit->amount);
    if (tally->last_seen != visit->sample)
        amount_add(total, visit->amount);
    tally->last_seen = visit->sample;
}

static void count_row(struct gathering *gathering, const struct visit *visit, enum part part,
                      annotated_rows *rows)
{
    const struct profile_frame *frame = profile_frame_of(gathering->view->profile, visit->stack);
    bool is_line = part == PART_LINE;
    struct tally *tally =
        tally_of(gathering, frame, part, is_line ? frame->line : frame->address, rows->count);

    if (tally->place == rows->count)
        ARRAY_PUSH(rows, (struct annotated_row){frame->address, frame->file, frame->line,
                                                .stack = visit->stack});
    count(tally, visit, is_line ? visit->owns_sample : visit->owns_address,
          &rows->items[tally->place].self, &rows->items[tally->place].total);
}

static int64_t time_started(const struct profile *profile, const struct profile_sample *sample)
{
    uint64_t ticks = profile->processes.items[profile->threads.items[sample->thread].process].start;
    int64_t booted = profile_guest_of(profile, sample)->booted;

    if (!ticks || ticks > UINT32_MAX || booted <= 0)
        return profile->start;
    return MIN(booted + (int64_t)ticks * START_TICK + START_UP_TIME, profile->start);
}

static void count_frame(struct gathering *gathering, const struct visit *visit)
{
    struct annotation *annotation = gathering->annotation;
    const struct profile_frame *frame = profile_frame_of(gathering->view->profile, visit->stack);
    struct tally *tally = tally_of(gathering, frame, PART_LISTING, 0, annotation->listings.count);

    if (tally->place == annotation->listings.count)
        ARRAY_PUSH(&annotation->listings,
                   (struct function_listing){frame->function, frame->module, frame->file,
                                             .start_line = frame->start_line,
                                             .started = INT64_MAX});

    struct function_listing *listing = &annotation->listings.items[tally->place];

    listing->started = MIN(listing->started, time_started(gathering->view->profile, visit->sample));
    count(tally, visit, visit->owns_sample, &listing->self, &listing->total);
    count_row(gathering, visit, PART_LINE, &listing->lines);
    if (annotation->has_instructions)
        count_row(gathering, visit, PART_INSTRUCTION, &listing->instructions);
}

static void count_sample(struct gathering *gathering, const struct profile_sample *sample)
{
    const struct profile *profile = gathering->view->profile;
    uint32_t owner = owning_stack(profile, sample->kind, sample->stack);
    struct visit visit = {sample, amount_of(gathering->view, sample), .stack = sample->stack};

    amount_add(&gathering->annotation->whole, visit.amount);
    for (; visit.stack >= STACK_FIRST; visit.stack = profile->stacks.items[visit.stack].caller) {
        const struct profile_frame *frame = profile_frame_of(profile, visit.stack);

        visit.owns_sample = visit.stack == owner;
        visit.owns_address |= visit.owns_sample;
        if (gathering->is_wanted[frame->function])
            count_frame(gathering, &visit);
        visit.owns_address &= frame->inlined_in != NO_FRAME;
    }
}

/* If no whole name matches, "total" also finds "Cart.total". */
static bool *choose_functions(struct profile *profile, const char *pattern)
{
    string_list patterns = {.items = &pattern, .count = 1};
    bool *is_wanted = allocate(profile->functions.count, sizeof(bool));
    bool has_match = false;

    for (uint32_t i = 0; i < profile->functions.count; i++) {
        is_wanted[i] = filter_names_function(&patterns, profile_function_name(profile, i),
                                             profile->functions.items[i].raw_name);
        has_match |= is_wanted[i];
    }
    for (uint32_t i = 0; i < profile->functions.count && !has_match; i++) {
        const char *name = profile_function_name(profile, i);
        AUTO_FREE char *own = strstr(name, pattern) ? function_own_name(name) : NULL;

        is_wanted[i] = own && text_equal(own, pattern);
    }
    return is_wanted;
}

static void gather(struct annotation *annotation, const struct view *view, const char *pattern)
{
    AUTO(gathering)
    struct gathering gathering = {view, annotation,
                                  .is_wanted = choose_functions(view->profile, pattern)};

    ARRAY_EACH (sample, &view->profile->samples)
        if (view_side(view, sample) < SIDES)
            count_sample(&gathering, sample);
}

static int by_total(const void *one, const void *other, void *view)
{
    const struct function_listing *a = one, *b = other;

    return amount_order(view, a->total, b->total) ?: COMPARE(a->function, b->function);
}

static int by_line(const void *one, const void *other)
{
    return COMPARE(((const struct annotated_row *)one)->line,
                   ((const struct annotated_row *)other)->line);
}

static int by_address(const void *one, const void *other)
{
    return COMPARE(((const struct annotated_row *)one)->address,
                   ((const struct annotated_row *)other)->address);
}

/* Of a long listing, keeps the first row and those near samples. */
static void leave_out_idle_rows(annotated_rows *rows)
{
    size_t kept = 0;

    if (rows->count <= ROWS_SHOWN_WHOLE)
        return;
    for (size_t at = 0, end; at < rows->count; at = end + 1) {
        for (end = at; end < rows->count && !rows->items[end].stack;)
            end++;

        size_t gap_start = at + (at ? CONTEXT_ROWS : 1);
        size_t gap_end = end - MIN(end, end < rows->count ? CONTEXT_ROWS : 1);
        bool has_gap = gap_start + SHORTEST_GAP <= gap_end;

        for (size_t i = at; i <= end && i < rows->count; i++) {
            rows->items[i].follows_gap |= has_gap && i == gap_end;
            if (has_gap && i >= gap_start && i < gap_end)
                free(rows->items[i].text);
            else
                rows->items[kept++] = rows->items[i];
        }
    }
    rows->count = kept;
}

static bool check_folders(const string_list *folders, struct error *error)
{
    ARRAY_EACH (folder, folders) {
        if (access(*folder, R_OK) != 0) {
            error_system(error, errno, "cannot look for sources in %s", *folder);
            return error_remedy(error, "--source-dir names a folder, such as a checkout");
        }
    }
    return true;
}

struct annotation *annotation_new(const struct view *view, const struct annotate_request *request,
                                  struct error *error)
{
    AUTO(annotation) struct annotation *annotation = NEW(struct annotation);
    __typeof__(annotation->listings) *listings = &annotation->listings;

    if (!check_folders(&request->source_folders, error))
        return NULL;
    annotation->has_instructions = request->wants_instructions;
    gather(annotation, view, request->pattern);
    if (!listings->count && annotation->whole.count) {
        error_set(error, "no stack has a function that matches '%s'", request->pattern);
        error_remedy(error, "to match a part of a name, write '*part*'");
        return NULL;
    }
    if (listings->count)
        qsort_r(listings->items, listings->count, sizeof(struct function_listing), by_total,
                (void *)view);
    for (; listings->count > (view->row_limit ?: LISTINGS_SHOWN); annotation->listings_left_out++)
        listing_release(&listings->items[--listings->count]);
    ARRAY_EACH (listing, listings) {
        ARRAY_SORT(&listing->lines, by_line);
        ARRAY_SORT(&listing->instructions, by_address);
        listing_add_source(listing, view->profile, request);
        if (request->wants_instructions)
            listing_disassemble(listing, view->profile, request->fetch);
        if (view->row_limit == ALL_ROWS)
            continue;
        leave_out_idle_rows(&listing->lines);
        leave_out_idle_rows(&listing->instructions);
    }
    return TAKE(annotation);
}
