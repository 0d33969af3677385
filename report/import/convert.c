#include "report/import/convert.h"

#include "common/text.h"
#include "report/import/parsers.h"

#include <inttypes.h>

#define HEAD_SIZE (64 * KIB)
#define HELD_SIZE_LIMIT (1024 * MIB)
#define LINES_SOUGHT 20 /* for one that tells the format */

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define CONVERT_LEGACY "convert it: go tool pprof -proto PROGRAM FILE >profile.pb.gz"
#define CONVERT_UTF16 \
    "save it as UTF-8, or convert it: iconv -f UTF-16 -t UTF-8 FILE | virtprof report -"

/* What people are likely to bring by mistake. */
static const struct {
    const char *magic;
    size_t size;
    const char *kind, *remedy;
} others[] = {
    {MAGIC("SQLite format 3"), "a database", "for a store, give its folder to --store"},
    {MAGIC("\177ELF"), "a program", "to profile it: virtprof record -- PROGRAM"},
    {MAGIC("\xff\xfe"), "UTF-16 text", CONVERT_UTF16},
    {MAGIC("\xfe\xff"), "UTF-16 text", CONVERT_UTF16},
    {MAGIC("\x28\xb5\x2f\xfd"), "packed with zstd", "unpack it: zstdcat FILE | virtprof report -"},
    {MAGIC("\xfd\x37zXZ"), "packed with xz", "unpack it: xzcat FILE | virtprof report -"},
    {MAGIC("BZh9"), "packed with bzip2", "unpack it: bzcat FILE | virtprof report -"},
    {MAGIC("PK\3\4"), "a zip archive", "unpack it first"},
    {MAGIC("FLR\0"), "a Java Flight Recorder file",
     "convert it with async-profiler's: jfrconv -o collapsed FILE"},
    {MAGIC("{\""), "JSON", "have the profiler write pprof or folded stacks: for py-spy, -f raw"},
    {MAGIC("<?xml"), "XML or SVG", "give the folded stacks that the flame graph was drawn from"},
    {MAGIC("\0\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"), "in a legacy format of pprof's", CONVERT_LEGACY},
    {MAGIC("\0\0\0\0\3\0\0\0"), "in a legacy format of pprof's", CONVERT_LEGACY},
    {MAGIC("--- "), "in a legacy format of pprof's", CONVERT_LEGACY},
    {MAGIC("heap profile: "), "in a legacy format of pprof's", CONVERT_LEGACY},
    {MAGIC("goroutine profile: "), "in a legacy format of pprof's", CONVERT_LEGACY},
    {MAGIC("threadcreate profile: "), "in a legacy format of pprof's", CONVERT_LEGACY},
};

static bool starts_with(struct cursor head, const char *magic, size_t size)
{
    return head.size >= size && memcmp(head.bytes, magic, size) == 0;
}

static bool check_magic(const struct input *input, struct error *error)
{
    TABLE_EACH (other, others) {
        if (starts_with(input_waiting(input), other->magic, other->size)) {
            error_set(error, "%s is %s, not a profile that virtprof reads", input->name,
                      other->kind);
            return error_remedy(error, "%s", other->remedy);
        }
    }
    return true;
}

/* Protobuf cannot do without the lowest bytes, and text has no use for them. */
static bool is_binary(struct cursor head)
{
    while (cursor_left(&head))
        if (cursor_u8(&head) < '\a')
            return true;
    return false;
}

/* Says which line is in the way, if the lines after it show that the file is a profile. */
static bool refuse_text(struct input *input, struct text_span line, struct error *error)
{
    uint64_t first = input->line_number;
    struct error ignored;

    input_refuse_line(input, line, "is neither a folded stack nor a sample of perf's", error);
    for (int i = 0; i < LINES_SOUGHT && input_line(input, &line, &ignored); i++)
        if (perf_script_recognizes(line, true) ||
            (folded_recognizes(line) && strchr(line.start, ';')))
            return error_remedy(error,
                                "remove what comes before line %" PRIu64 ", or start it with '# '",
                                input->line_number);
    error_set(error,
              "%s is not a virtprof recording, and its line %" PRIu64
              " is neither a folded stack nor a sample of perf's",
              input->name, first);
    return error_remedy(error, RECORDING_FORMATS_REMEDY);
}

static bool parse_text(struct input *input, struct foreign_profile *profile, struct error *error)
{
    for (struct text_span line; input_line(input, &line, error);) {
        if (folded_is_comment(line)) {
            perf_script_take_comment(line, profile);
            continue;
        }

        /* A tracepoint's fields may end in a number, and a folded stack may have a colon. */
        if (perf_script_recognizes(line, true) ||
            (!folded_recognizes(line) && perf_script_recognizes(line, false)))
            return perf_script_parse(input, line, profile, error);
        return folded_recognizes(line) ? folded_parse(input, line, profile, error)
                                       : refuse_text(input, line, error);
    }
    return !input->has_failed &&
           error_set(error, "%s has no samples, only blank lines or comments", input->name);
}

/* What has been read from a pipe is gone from it. */
static bool keep_recording(struct recording_source *source, struct input *input, int *fd,
                           bool is_read_again, struct error *error)
{
    if (input->size && !input->gzip && !text_equal(source->path, "-"))
        return true;
    if ((is_read_again || input->gzip) &&
        !input_fill_all(input, HELD_SIZE_LIMIT, "a recording that has to be kept in memory", error))
        return error_remedy(error, "save it as a file, not packed, and name that");
    source->is_held = true;
    source->held = input->bytes;
    input->bytes = (struct buffer){0};
    source->has_rest = !input->has_ended;
    source->rest_fd = source->has_rest ? take_descriptor(fd) : -1;
    return true;
}

static int64_t time_written(const struct stat *status)
{
    if (!S_ISREG(status->st_mode))
        return clock_wall();
    return MIN(MAX(status->st_mtim.tv_sec, 0), BATCH_TIME_LIMIT / SECOND) * SECOND +
           status->st_mtim.tv_nsec;
}

bool convert_source(struct recording_source *source, struct conversion how, struct error *error)
{
    AUTO_CLOSE int fd = recording_open(source->path, error);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0 || S_ISDIR(status.st_mode))
        return true;

    AUTO(input)
    struct input input = {recording_source_name(source), fd,
                          .size = S_ISREG(status.st_mode) ? status.st_size : 0};

    /* A recording may come from a pipe as it is made, so no more is awaited than it takes. */
    if (!input_detect_gzip(&input, error) || !input_fill(&input, PREAMBLE_SIZE, error))
        return false;
    if (!input.bytes.size || starts_with(input_waiting(&input), MAGIC(PREAMBLE_MARK)))
        return keep_recording(source, &input, &fd, how.is_read_again, error);
    if (!input_fill(&input, HEAD_SIZE, error) || !check_magic(&input, error))
        return false;

    struct cursor head = cursor_over(input.bytes.bytes, MIN(input.bytes.size, HEAD_SIZE));
    AUTO(foreign_profile)
    struct foreign_profile profile = foreign_profile_of(input.name, time_written(&status));
    bool is_parsed;

    if (starts_with(head, MAGIC(PERF_DATA_MAGIC)))
        is_parsed = perf_data_parse(&input, how.needs_lines, &profile, error);
    else if (is_binary(head) && pprof_recognizes(head))
        is_parsed = pprof_parse(&input, &profile, error);
    else if (!memchr(head.bytes, '\0', head.size))
        is_parsed = parse_text(&input, &profile, error);
    else /* It may be a recording that is damaged at its start. */
        return keep_recording(source, &input, &fd, how.is_read_again, error);
    input_release(&input);
    source->is_held = true;
    return is_parsed && foreign_write_recording(&profile, &source->held, error);
}

bool convert_sources(const char *const *paths, size_t count, struct conversion how,
                     recording_source_list *sources, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(sources, (struct recording_source){.path = paths[i]});
        if (!convert_source(&sources->items[sources->count - 1], how, error))
            return false;
    }
    return true;
}

void sources_release(recording_source_list *sources)
{
    ARRAY_EACH (source, sources)
        recording_source_release(source);
    ARRAY_RELEASE(sources);
}
