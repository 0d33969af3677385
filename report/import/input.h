/* The bytes or lines of a file, a pipe or a tool's output, unpacked if they are gzip's. */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/process/tool.h"
#include "common/progress.h"

#define INPUT_SIZE_LIMIT (UINT64_C(64) << 30)
#define INPUT_LINE_LIMIT (2 * MIB)

/* Starts with only the first group set, and owns none of that. It can be declared AUTO(input). */
struct input {
    const char *name;
    int fd;
    struct tool *tool; /* read in place of `fd`, or NULL */
    uint64_t size;     /* of a regular file; otherwise 0 */

    struct buffer bytes; /* those from `at` on are yet to be taken, and a NUL follows them */
    size_t at;
    bool has_ended, has_failed;
    uint64_t line_number; /* of the last that was taken */

    struct z_stream_s *gzip; /* NULL unless it is packed */
    struct buffer packed;
    bool is_within_member, follows_carriage_return;
    uint64_t bytes_read, bytes_unpacked;
    struct progress_line progress;
};

void input_release(struct input *input);
#define input_auto input_release

/* Comes before any other reading. */
bool input_detect_gzip(struct input *input, struct error *error);
/* Reads until so many bytes are waiting, or the input ends. */
bool input_fill(struct input *input, size_t wanted, struct error *error);
/* Reads all the rest. `what` is for the message about the limit, as in "a pprof profile". */
bool input_fill_all(struct input *input, size_t limit, const char *what, struct error *error);

static inline struct cursor input_waiting(const struct input *input)
{
    return cursor_over(input->bytes.bytes + input->at, input->bytes.size - input->at);
}

/* A part of a line. No NUL need follow it. */
struct text_span {
    const char *start, *end;
};

static inline size_t span_size(struct text_span span)
{
    return span.end - span.start;
}

static inline struct text_span span_of(const char *text)
{
    return (struct text_span){text, text + strlen(text)};
}

static inline bool span_starts_with(struct text_span span, const char *prefix)
{
    return span_size(span) >= strlen(prefix) && memcmp(span.start, prefix, strlen(prefix)) == 0;
}

static inline bool span_ends_with(struct text_span span, const char *suffix)
{
    return span_size(span) >= strlen(suffix) &&
           memcmp(span.end - strlen(suffix), suffix, strlen(suffix)) == 0;
}

static inline bool span_equals(struct text_span span, const char *text)
{
    return span_size(span) == strlen(text) && span_starts_with(span, text);
}

static inline bool is_space(char character)
{
    return character == ' ' || character == '\t';
}

static inline bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static inline struct text_span span_trim(struct text_span span)
{
    while (span.start < span.end && is_space(*span.start))
        span.start++;
    while (span.start < span.end && is_space(span.end[-1]))
        span.end--;
    return span;
}

/* Whether it is all digits. A number that is too large becomes UINT64_MAX. */
bool span_to_number(struct text_span span, uint64_t *number);
/* Takes ":LINE" from the end of a place in a source file. 0 if it has none. */
uint32_t span_take_line_number(struct text_span *place);

/*
 * The next line that is not blank, without the white space at its end, and with a NUL there. Lines
 * may end in LF, CRLF or CR. It lasts until the next call. False at the end, or with `has_failed`.
 */
bool input_line(struct input *input, struct text_span *line, struct error *error);
/* Says that the last line is at fault, quoting it. `problem` reads on from "line 3 ". */
bool input_refuse_line(const struct input *input, struct text_span line, const char *problem,
                       struct error *error);
