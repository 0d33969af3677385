/*
 * Folded stacks, also called collapsed: "outermost;...;innermost COUNT" on each line. Some writers
 * put the process first and others do not, so every part is taken for a frame.
 */
#include "report/import/parsers.h"

#include <inttypes.h>

#define FRAME_KIND(name) VIRTPROF__FRAME_KIND__FRAME_KIND_##name
#define SUFFIX_SIZE 4

/*
 * As flamegraph.pl and async-profiler mark them. The last four tell how one Java method was run at
 * that moment, and are left out by default, so they must not make several functions of it.
 */
static const struct {
    char suffix[SUFFIX_SIZE + 1];
    Virtprof__FrameKind kind;
    const char *module;
} marks[] = {
    {"_[k]", FRAME_KIND(KERNEL), "[kernel]"}, {"_[g]", FRAME_KIND(GUEST), ""},
    {"_[j]", FRAME_KIND(OF_MODULE), ""},      {"_[i]", FRAME_KIND(OF_MODULE), ""},
    {"_[0]", FRAME_KIND(OF_MODULE), ""},      {"_[1]", FRAME_KIND(OF_MODULE), ""},
};

struct folded_parser {
    struct foreign_profile *profile;
    struct intern parts; /* of lines, as they are written */
    frame_list frames_of_parts, frames;
    uint64_t line_count, lines_with_two_counts;
};

static void folded_parser_auto(struct folded_parser *parser)
{
    intern_release(&parser->parts);
    ARRAY_RELEASE(&parser->frames_of_parts);
    ARRAY_RELEASE(&parser->frames);
}

/* Leaves what comes before it. The word is empty unless there is white space between the two. */
static struct text_span take_last_word(struct text_span *line)
{
    struct text_span word = {line->end, line->end};

    while (word.start > line->start && !is_space(word.start[-1]))
        word.start--;
    if (word.start == line->start)
        return (struct text_span){line->end, line->end};
    *line = span_trim((struct text_span){line->start, word.start});
    return word;
}

static bool looks_like_number(struct text_span word)
{
    size_t sign = span_starts_with(word, "-");

    return span_size(word) > sign && is_digit(word.start[sign]) &&
           strspn(word.start, "0123456789.,'_+-eE") >= span_size(word);
}

bool folded_recognizes(struct text_span line)
{
    return looks_like_number(take_last_word(&line));
}

/* A private method of JavaScript's starts with a '#' too. */
bool folded_is_comment(struct text_span line)
{
    line = span_trim(line);
    return span_starts_with(line, "# ") || span_starts_with(line, "// ") ||
           (span_starts_with(line, "#") && !folded_recognizes(line));
}

/* Some scripts print every count with decimals. "1.000" could be a thousand. */
static bool read_count(struct text_span word, uint64_t *count)
{
    const char *point = memchr(word.start, '.', span_size(word));
    size_t decimals = point ? word.end - point - 1 : 0;

    if (point && decimals != 3 && strspn(point + 1, "0") == decimals)
        word.end = point;
    return span_to_number(word, count);
}

/* py-spy writes "total (shop/cart.py:12)", and leaves out the line if it is asked to. */
static void take_place(struct foreign_profile *profile, struct text_span *name,
                       struct foreign_frame *frame)
{
    const char *open = memmem(name->start, span_size(*name), " (", 2);

    if (!open || !span_ends_with(*name, ")"))
        return;

    struct text_span file = {open + 2, name->end - 1};
    uint32_t line = span_take_line_number(&file);
    bool is_path = memchr(file.start, '.', span_size(file)) || span_starts_with(file, "<");

    if (!span_ends_with(file, ".py") && !(is_path && file.end < name->end - 1))
        return;
    foreign_place_frame(profile, frame, file, line);
    frame->path = frame->file;
    name->end = open;
}

static uint32_t parse_frame(struct foreign_profile *profile, struct text_span name)
{
    struct foreign_frame frame = {0};

    TABLE_EACH (mark, marks) {
        if (!frame.kind && span_size(name) > SUFFIX_SIZE && span_ends_with(name, mark->suffix)) {
            frame.kind = mark->kind;
            frame.path = foreign_add_text(profile, span_of(mark->module));
            name.end -= SUFFIX_SIZE;
        }
    }
    take_place(profile, &name, &frame);
    frame.name = foreign_add_text(profile, name);
    return foreign_add_frame(profile, frame);
}

/* Whether a semicolon is that of an array type of Rust's, as in "drop<[u8; 32]>". */
static bool is_within_type(struct text_span before, const char *end)
{
    const char *at = before.end + 1;

    if (end - at < 3 || *at++ != ' ' || !memchr(before.start, '[', span_size(before)))
        return false;
    while (at < end && *at != ']' && *at != '[' && *at != ';')
        at++;
    return at < end && *at == ']';
}

static struct text_span take_part(struct text_span *stack)
{
    struct text_span part = {stack->start, stack->start};

    while ((part.end = memchr(part.end, ';', stack->end - part.end)) &&
           is_within_type(part, stack->end))
        part.end++;
    stack->start = part.end ? part.end + 1 : stack->end;
    part.end = part.end ?: stack->end;
    return span_trim(part);
}

static void parse_stack(struct folded_parser *parser, struct text_span stack)
{
    frame_list *frames = &parser->frames;
    bool is_new;

    for (frames->count = 0; span_size(stack) && frames->count <= STACK_DEPTH_LIMIT;) {
        struct text_span part = take_part(&stack);

        if (!span_size(part))
            continue;

        uint32_t number = intern_add(&parser->parts, part.start, span_size(part), &is_new);

        if (is_new)
            ARRAY_PUSH(&parser->frames_of_parts, parse_frame(parser->profile, part));
        ARRAY_PUSH(frames, parser->frames_of_parts.items[number]);
    }
    for (size_t i = 0; i < frames->count / 2; i++) {
        uint32_t outer = frames->items[i];

        frames->items[i] = frames->items[frames->count - 1 - i];
        frames->items[frames->count - 1 - i] = outer;
    }
}

static bool refuse_count(const struct input *input, struct text_span line, struct error *error)
{
    if (!folded_recognizes(line)) {
        input_refuse_line(input, line, "does not end in a space and a count", error);
        return error_remedy(error, "folded stacks look like 'main;parse;read 12'; remove the line, "
                                   "or start it with '# '");
    }
    input_refuse_line(input, line, "has a count that is not a plain whole number", error);
    return error_remedy(error, "write counts like 1234; multiply them all if some are fractions");
}

static bool parse_line(struct folded_parser *parser, const struct input *input,
                       struct text_span line, struct error *error)
{
    struct foreign_sample sample = {0};
    struct text_span stack = line;
    uint64_t other_count;

    if (!read_count(take_last_word(&stack), &sample.count))
        return refuse_count(input, line, error);
    parse_stack(parser, stack);
    if (parser->line_count++ == parser->lines_with_two_counts)
        parser->lines_with_two_counts += span_to_number(take_last_word(&stack), &other_count);
    sample.weight = sample.count;
    return ((!sample.count ||
             foreign_add_sample(parser->profile, sample, &parser->frames, error)) &&
            foreign_check_size(parser->profile, intern_memory(&parser->parts), error)) ||
           error_prefix(error, "cannot read %s: at line %" PRIu64, input->name, input->line_number);
}

bool folded_parse(struct input *input, struct text_span line, struct foreign_profile *profile,
                  struct error *error)
{
    AUTO(folded_parser) struct folded_parser parser = {.profile = profile};
    struct foreign_event event = {.name = foreign_add_text(profile, span_of(FOREIGN_SAMPLES_EVENT)),
                                  .kind = VIRTPROF__KIND__KIND_OTHER};

    profile->format = "folded";
    foreign_add_event(profile, event, error);
    foreign_add_thread(profile, (struct foreign_thread){0});
    do
        if (!folded_is_comment(line) && !parse_line(&parser, input, line, error))
            return false;
    while (input_line(input, &line, error));
    if (input->has_failed)
        return false;
    if (parser.line_count < 2 || parser.lines_with_two_counts < parser.line_count)
        return true;
    error_set(error,
              "cannot read %s: every line ends in two numbers, as in a difference of profiles",
              input->name);
    return error_remedy(error, "compare the two profiles themselves: report AFTER --base BEFORE\n"
                               "if the first number is part of a name, put a ';' after it");
}
