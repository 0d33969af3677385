/* The text of `perf script`. A sample lasts until the next heading, so blank lines mean nothing. */
#include "report/import/parsers.h"
#include "report/import/perf_line.h"

#include "common/map.h"

#include <inttypes.h>

#define KIND(name) VIRTPROF__KIND__KIND_##name
#define KNOWN_LINES_LIMIT (64 * MIB)
/* Before this, 2001, a time counts from the boot. */
#define FIRST_WALL_TIME (1000000000 * SECOND)

struct parsed_frame {
    uint64_t address;
    uint32_t frame;
    bool is_inlined; /* perf says so in place of the path */
};

struct script_parser {
    struct foreign_profile *profile;
    const struct input *input;

    /* Most lines of frames have been seen before. */
    struct intern known_lines;
    ARRAY(struct parsed_frame) known_frames;

    bool has_sample, is_frame_in_heading;
    uint64_t heading_line;
    struct foreign_sample sample;
    ARRAY(struct parsed_frame) parsed;
    frame_list frames;
};

static void script_parser_auto(struct script_parser *parser)
{
    intern_release(&parser->known_lines);
    ARRAY_RELEASE(&parser->known_frames);
    ARRAY_RELEASE(&parser->parsed);
    ARRAY_RELEASE(&parser->frames);
}

bool perf_script_recognizes(struct text_span line, bool is_timed)
{
    struct perf_heading heading;

    return perf_line_heading(line, is_timed, &heading);
}

/* "2025-03-01 14:30:00.1 = 1740839400.1 (TOD) = 5021.3 (monotonic)", from `perf record -k`. */
static void take_reference_time(const char *value, struct foreign_profile *profile)
{
    const char *wall = strchr(value, '='), *own = wall ? strchr(wall + 1, '=') : NULL;
    long double offset = own ? (strtold(wall + 1, NULL) - strtold(own + 1, NULL)) * SECOND : -1;

    if (offset >= 0 && offset < BATCH_TIME_LIMIT) {
        profile->wall_offset = (int64_t)offset;
        profile->has_date = true;
    }
}

void perf_script_take_comment(struct text_span line, struct foreign_profile *profile)
{
    const char *colon = strchr(line.start, ':');
    struct text_span key = span_trim((struct text_span){line.start, colon ?: line.start});
    struct text_span value = span_trim((struct text_span){colon ? colon + 1 : line.end, line.end});
    struct tm date = {.tm_isdst = -1};

    if (span_equals(key, "# hostname"))
        profile->hostname = foreign_add_text(profile, value);
    if (span_equals(key, "# arch"))
        profile->architecture =
            foreign_add_text(profile, span_equals(value, "aarch64") ? span_of("arm64") : value);
    if (span_equals(key, "# reference time"))
        take_reference_time(value.start, profile);
    if (span_equals(key, "# captured on") && strptime(value.start, "%a %b %d %T %Y", &date)) {
        time_t seconds = mktime(&date);

        if (seconds > 0 && seconds < BATCH_TIME_LIMIT / SECOND)
            profile->written_at = seconds * SECOND;
    }
}

static uint32_t add_frame(struct foreign_profile *profile, struct perf_frame given, bool is_inlined)
{
    struct foreign_frame frame =
        foreign_frame_in(profile, is_inlined ? span_of("") : given.path, given.address);

    /* Whether an address is in the file or the process depends on perf's version and options. */
    if (frame.path && (!span_size(given.symbol) || span_equals(given.symbol, "[unknown]")))
        frame.address = given.address;
    else
        frame.name = foreign_add_text(profile, span_size(given.symbol) ? given.symbol
                                                                       : span_of("[unknown]"));
    return foreign_add_frame(profile, frame);
}

static bool take_frame(struct script_parser *parser, struct text_span line, bool is_in_heading)
{
    uint32_t known = intern_find(&parser->known_lines, line.start, span_size(line));
    struct perf_frame given;

    if (known >= parser->known_frames.count) {
        if (!perf_line_frame(line, &given))
            return false;
        if (intern_memory(&parser->known_lines) > KNOWN_LINES_LIMIT) {
            intern_release(&parser->known_lines);
            parser->known_frames.count = 0;
        }

        bool is_inlined = span_equals(given.path, "inlined");

        known = intern_add(&parser->known_lines, line.start, span_size(line), NULL);
        ARRAY_PUSH(&parser->known_frames,
                   (struct parsed_frame){
                       given.address, add_frame(parser->profile, given, is_inlined), is_inlined});
    }
    if (parser->is_frame_in_heading)
        parser->parsed.count = 0;
    parser->is_frame_in_heading = is_in_heading;
    ARRAY_PUSH(&parser->parsed, parser->known_frames.items[known]);
    return true;
}

static bool take_source(struct script_parser *parser, struct text_span line)
{
    struct text_span file;
    uint32_t number;

    if (!parser->parsed.count || !perf_line_source(line, &file, &number))
        return false;

    struct parsed_frame *last = &parser->parsed.items[parser->parsed.count - 1];
    struct foreign_frame frame = foreign_frame(parser->profile, last->frame);

    foreign_place_frame(parser->profile, &frame, file, number);
    last->frame = foreign_add_frame(parser->profile, frame);
    last->is_inlined |= span_ends_with(line, " (inlined)");
    return true;
}

/* An inlined function is in the file of the next frame, if that has the same address. */
static void place_inlined(struct foreign_profile *profile, struct parsed_frame *inner,
                          const struct parsed_frame *outer)
{
    struct foreign_frame frame = foreign_frame(profile, inner->frame);

    if (inner->address != outer->address)
        return;
    frame.path = foreign_frame(profile, outer->frame).path;
    frame.module_kind = foreign_frame(profile, outer->frame).module_kind;
    inner->frame = foreign_add_frame(profile, frame);
}

static bool fail_at(const struct script_parser *parser, uint64_t line, struct error *error)
{
    return error_prefix(error, "cannot read %s: at line %" PRIu64, parser->input->name, line);
}

static bool end_sample(struct script_parser *parser, struct error *error)
{
    struct parsed_frame *parsed = parser->parsed.items;
    size_t depth = parser->parsed.count;

    if (!parser->has_sample)
        return true;
    ARRAY_RESERVE(&parser->frames, depth);
    for (size_t i = depth; i-- > 0;) {
        if (parsed[i].is_inlined && i + 1 < depth)
            place_inlined(parser->profile, &parsed[i], &parsed[i + 1]);
        parser->frames.items[i] = parsed[i].frame;
    }
    parser->frames.count = depth;

    bool is_added = foreign_add_sample(parser->profile, parser->sample, &parser->frames, error);

    parser->has_sample = parser->is_frame_in_heading = false;
    parser->parsed.count = parser->frames.count = 0;
    return is_added || fail_at(parser, parser->heading_line, error);
}

/* Without their periods, the samples of a clock are only a count. */
static struct foreign_event describe_event(struct foreign_profile *profile, struct text_span name,
                                           const struct perf_heading *heading)
{
    const char *colon = memrchr(name.start, ':', span_size(name));
    struct text_span modifiers = {colon ?: name.end, name.end};
    struct foreign_event event = {heading->period, foreign_add_text(profile, name), KIND(OTHER), 0};

    event.user_only = span_starts_with(modifiers, ":u") &&
                      span_size(modifiers) <= strlen(":upppH") &&
                      !memchr(modifiers.start, 'k', span_size(modifiers));
    if (heading->has_period &&
        (span_starts_with(name, "cpu-clock") || span_starts_with(name, "task-clock")))
        event.kind = KIND(USED);
    if (heading->has_period && span_starts_with(name, "offcpu-time"))
        event.kind = KIND(BLOCKED);
    return event;
}

static bool find_event(struct foreign_profile *profile, const struct perf_heading *heading,
                       struct foreign_sample *sample, struct error *error)
{
    struct text_span name =
        span_size(heading->event) ? heading->event : span_of(FOREIGN_SAMPLES_EVENT);
    uint32_t text = foreign_add_text(profile, name);
    size_t number = 0;

    while (number < profile->events.count && profile->events.items[number].name != text)
        number++;
    sample->event = number;
    return number < profile->events.count ||
           foreign_add_event(profile, describe_event(profile, name, heading), error);
}

static bool begin_sample(struct script_parser *parser, const struct perf_heading *heading,
                         struct error *error)
{
    struct foreign_profile *profile = parser->profile;
    struct foreign_sample *sample = &parser->sample;
    uint32_t command = foreign_add_text(profile, heading->command);

    if (!find_event(profile, heading, sample, error))
        return fail_at(parser, parser->input->line_number, error);
    if (!heading->has_period && profile->events.items[sample->event].kind != KIND(OTHER)) {
        error_set(error, "a sample has no period, unlike those before it");
        return fail_at(parser, parser->input->line_number, error);
    }
    /* perf gives the sums of `record --off-cpu` a time at the very end of its clock. */
    if (heading->time < BATCH_TIME_LIMIT)
        sample->time = (int64_t)heading->time;
    sample->weight = heading->has_period ? heading->period : 1;
    sample->count = 1;
    sample->cpu = MIN(heading->cpu, UINT16_MAX);
    sample->thread = foreign_add_thread(
        profile, (struct foreign_thread){heading->pid, heading->tid, command, command});
    parser->has_sample = true;
    parser->heading_line = parser->input->line_number;

    struct text_span frame = perf_line_frame_in(heading);

    if (span_size(frame))
        take_frame(parser, frame, true);
    return true;
}

/* Of what --show-lost-events and its like add, only "PERF_RECORD_LOST lost 12" matters. */
static bool take_heading(struct script_parser *parser, const struct perf_heading *heading,
                         struct error *error)
{
    struct text_span rest = span_trim(heading->rest);
    uint64_t lost;

    if (!end_sample(parser, error))
        return false;
    if (!span_starts_with(heading->event, PERF_RECORD_PREFIX))
        return begin_sample(parser, heading, error);
    if (span_starts_with(rest, "lost ") &&
        span_to_number((struct text_span){rest.start + strlen("lost "), rest.end}, &lost))
        parser->profile->lost =
            MIN(parser->profile->lost, SAMPLE_WEIGHT_LIMIT) + MIN(lost, SAMPLE_WEIGHT_LIMIT);
    return true;
}

static bool parse_line(struct script_parser *parser, struct text_span line, struct error *error)
{
    struct perf_heading heading;
    bool may_be_frame = parser->has_sample;

    if (parser->parsed.count > STACK_DEPTH_LIMIT)
        return end_sample(parser, error);
    if (*line.start == '\t' && may_be_frame && take_frame(parser, line, false))
        return true;
    if (span_starts_with(line, "# ") || span_equals(line, "#") ||
        span_starts_with(line, PERF_RECORD_PREFIX))
        return true;
    if (perf_line_heading(line, parser->profile->is_timed, &heading))
        return take_heading(parser, &heading, error);
    if (may_be_frame && (take_frame(parser, line, false) || take_source(parser, line)))
        return true;
    input_refuse_line(parser->input, line, "is neither a sample of perf's nor a frame", error);
    return error_remedy(error, "remove it, or give the perf.data file itself. If perf's warnings "
                               "are mixed in, leave out 2>&1");
}

/* perf names only threads. A process goes by its main thread, or else by the first that was seen.
 */
static void name_processes(struct foreign_profile *profile)
{
    AUTO(map) struct map namers = {0};

    ARRAY_EACH (thread, &profile->threads)
        if (thread->pid == thread->tid || !map_get(&namers, thread->pid))
            map_put(&namers, thread->pid, thread);
    ARRAY_EACH (thread, &profile->threads)
        if (thread->pid != thread->tid)
            thread->process_name = ((struct foreign_thread *)map_get(&namers, thread->pid))->name;
}

bool perf_script_parse(struct input *input, struct text_span line, struct foreign_profile *profile,
                       struct error *error)
{
    AUTO(script_parser) struct script_parser parser = {.profile = profile, .input = input};

    profile->format = "perf";
    profile->is_timed = perf_script_recognizes(line, true);
    do
        if (!parse_line(&parser, line, error))
            return false;
    while (input_line(input, &line, error));
    if (input->has_failed || !end_sample(&parser, error))
        return false;
    if (!profile->samples.count)
        return error_set(error, "%s has no samples", input->name);
    name_processes(profile);
    profile->has_date &= profile->is_timed;
    profile->has_date |= profile->samples.items[0].time >= FIRST_WALL_TIME;
    return true;
}
