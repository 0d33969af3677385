#include "report/import/perf_line.h"

#include "common/clock.h"

#define PERIOD_WIDTH 10
#define ADDRESS_WIDTH 16
#define COMMAND_WORD_LIMIT 32

static struct text_span take_word(struct text_span *text)
{
    const char *at = text->start;

    while (at < text->end && is_space(*at))
        at++;

    struct text_span word = {at, at};

    while (word.end < text->end && !is_space(*word.end))
        word.end++;
    text->start = word.end;
    return word;
}

static bool read_id(struct text_span word, uint32_t *id)
{
    uint64_t number = 0;
    bool is_id = span_equals(word, "-1") || (span_to_number(word, &number) && number <= INT32_MAX);

    *id = number;
    return is_id;
}

/* "812/813". By default perf prints the TID alone, which then has to stand for the process. */
static bool read_ids(struct text_span word, struct perf_heading *heading)
{
    const char *slash = memchr(word.start, '/', span_size(word));

    return read_id((struct text_span){word.start, slash ?: word.end}, &heading->pid) &&
           read_id((struct text_span){slash ? slash + 1 : word.start, word.end}, &heading->tid);
}

static bool read_cpu(struct text_span word, uint32_t *cpu)
{
    return span_size(word) > 2 && *word.start == '[' && word.end[-1] == ']' &&
           (span_equals(word, "[-01]") ||
            read_id((struct text_span){word.start + 1, word.end - 1}, cpu));
}

/* "5021.000417:", with up to nine decimals. */
static bool read_time(struct text_span word, uint64_t *time)
{
    const char *point = span_ends_with(word, ":") ? memchr(word.start, '.', span_size(word)) : NULL;
    uint64_t seconds, fraction;

    if (!point || word.end - point > 11 ||
        !span_to_number((struct text_span){word.start, point}, &seconds) ||
        !span_to_number((struct text_span){point + 1, word.end - 1}, &fraction))
        return false;
    for (ptrdiff_t decimals = word.end - point - 2; decimals < 9; decimals++)
        fraction *= 10;
    *time = seconds < INT64_MAX / SECOND ? seconds * SECOND + fraction : INT64_MAX;
    return true;
}

/* All that follows the command. */
static bool read_fields(struct text_span text, bool is_timed, struct perf_heading *heading)
{
    struct text_span word = take_word(&text), after_last = text;
    bool has_ids = read_ids(word, heading);
    uint64_t period;

    if (has_ids)
        word = take_word(&text);
    else
        heading->pid = heading->tid = 0;
    if (read_cpu(word, &heading->cpu)) {
        after_last = text;
        word = take_word(&text);
    }
    if (read_time(word, &heading->time) != is_timed || (!is_timed && !has_ids))
        return false;
    if (is_timed) {
        after_last = text;
        word = take_word(&text);
    }
    /* With no time before it, only its width tells a period from an ID after "worker 2". */
    if (span_to_number(word, &period)) {
        ptrdiff_t width = word.end - after_last.start;
        struct text_span rest = text, next = take_word(&rest);

        if (is_timed ? span_ends_with(next, ":") || width < ADDRESS_WIDTH : width > PERIOD_WIDTH) {
            heading->period = period;
            heading->has_period = true;
            after_last = text;
            word = take_word(&text);
        }
    }
    heading->rest = after_last;
    if (span_starts_with(word, PERF_RECORD_PREFIX)) {
        heading->event = word;
    } else if (span_size(word) > 1 && span_ends_with(word, ":") && !read_time(word, &period)) {
        heading->event = (struct text_span){word.start, word.end - 1};
    } else {
        return is_timed;
    }
    heading->rest = text;
    return true;
}

/* A command may have spaces and digits in it, so the fields are sought from each word on. */
bool perf_line_heading(struct text_span line, bool is_timed, struct perf_heading *heading)
{
    struct text_span rest = line;

    if (!is_timed)
        take_word(&rest);
    for (int words = 0; words < COMMAND_WORD_LIMIT && span_size(rest); words++) {
        *heading =
            (struct perf_heading){.command = span_trim((struct text_span){line.start, rest.start})};
        if (read_fields(rest, is_timed, heading))
            return true;
        take_word(&rest);
    }
    return false;
}

static bool read_address(struct text_span word, uint64_t *address)
{
    *address = 0;
    for (const char *at = word.start; at < word.end; at++) {
        if (!is_digit(*at) && (*at < 'a' || *at > 'f'))
            return false;
        *address = *address << 4 | (is_digit(*at) ? *at - '0' : *at - 'a' + 10);
    }
    return span_size(word) && span_size(word) <= ADDRESS_WIDTH;
}

static struct text_span without_offset(struct text_span text)
{
    const char *plus = memrchr(text.start, '+', span_size(text));
    uint64_t offset;

    if (plus && span_starts_with((struct text_span){plus, text.end}, "+0x") &&
        read_address((struct text_span){plus + 3, text.end}, &offset))
        text.end = plus;
    return text;
}

/* Both a symbol and a path may have parentheses, as in "f(int) (/tmp/app (deleted))". */
static const char *find_path(struct text_span text)
{
    const char *last = NULL;
    int depth = 0;

    if (!span_ends_with(text, ")"))
        return NULL;
    for (const char *at = text.end - 1; at > text.start; at--) {
        depth += (*at == ')') - (*at == '(');
        if (*at != '(' || !is_space(at[-1]))
            continue;
        if (depth == 0 || at[1] == '/')
            return at;
        last = last ?: at;
    }
    return last && last[1] == '[' ? last : NULL;
}

bool perf_line_frame(struct text_span line, struct perf_frame *frame)
{
    if (!read_address(take_word(&line), &frame->address))
        return false;

    const char *open = find_path(line);

    frame->symbol = without_offset(span_trim((struct text_span){line.start, open ?: line.end}));
    frame->path = without_offset(open ? (struct text_span){open + 1, line.end - 1} : span_of(""));

    const char *version = memmem(frame->symbol.start, span_size(frame->symbol), "@@", 2);

    frame->symbol.end = version ?: frame->symbol.end;
    return true;
}

/* perf pads an address to its full width. With `-F addr` another comes before the one of the code.
 */
struct text_span perf_line_frame_in(const struct perf_heading *heading)
{
    struct text_span rest = heading->rest, frame = {rest.end, rest.end};
    const char *colon = memchr(heading->event.start ?: "", ':', span_size(heading->event));
    bool is_tracepoint =
        colon && heading->event.end - colon > 1 + (int)strspn(colon + 1, "ukhpPGHISD");
    uint64_t address;

    while (span_size(rest)) {
        const char *start = rest.start;
        struct text_span word = take_word(&rest);

        if ((word.end - start > ADDRESS_WIDTH ||
             (start == heading->rest.start && !is_tracepoint)) &&
            read_address(word, &address))
            frame.start = word.start;
    }
    return frame;
}

/* "parse.c:12", "parse.c:12 (inlined)", "??:0"; or in place of those, "libc.so.6[2724a]" or
 * "main+54". */
bool perf_line_source(struct text_span line, struct text_span *file, uint32_t *number)
{
    *file = span_trim(line);
    if (span_ends_with(*file, " (inlined)"))
        file->end -= strlen(" (inlined)");

    const char *end = file->end;

    *number = span_take_line_number(file);

    bool is_source = file->end < end || span_ends_with(*file, "]") || span_ends_with(*file, ":?") ||
                     memchr(file->start, '+', span_size(*file));

    if (!*number || span_equals(*file, "??"))
        file->end = file->start;
    return is_source && is_space(*line.start) && *line.start != '\t';
}
