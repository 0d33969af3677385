/* perf itself reads its file: it knows every version's records, and unwinds and names the frames.
 */
#include "report/import/parsers.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* What `perf record -o -` writes has only the magic and this size for a header. */
#define PIPE_HEADER_SIZE 16

static void stream_auto(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

/* perf seeks in its file, and may have to read it twice. */
static FILE *save_copy(struct input *input, struct error *error)
{
    AUTO(stream) FILE *copy = tmpfile();

    for (struct cursor part; copy; input->at += part.size) {
        if (!input_fill(input, 1, error))
            return NULL;
        part = input_waiting(input);
        if (!part.size)
            return TAKE(copy);
        if (!file_write_all(fileno(copy), part.bytes, part.size))
            break;
    }
    error_system(error, errno, "cannot keep a copy of %s in " P_tmpdir, input->name);
    error_remedy(error, "save it as a file, not packed, and name that");
    return NULL;
}

static bool parse_output(struct tool *perf, struct foreign_profile *profile, struct error *error)
{
    AUTO(input) struct input text = {.name = profile->name, .tool = perf};
    struct text_span line;
    bool has_line;

    while ((has_line = input_line(&text, &line, error)) && *line.start == '#')
        perf_script_take_comment(line, profile);

    bool is_parsed = has_line && perf_script_parse(&text, line, profile, error);

    if (!text.has_ended)
        return false;
    if (!tool_finish(perf, error)) {
        error_prefix(error, "cannot read the perf.data in %s", profile->name);
        return error_remedy(error, "if a newer perf recorded it, run 'perf script -F +pid' there, "
                                   "and give that text");
    }
    return has_line ? is_parsed : error_set(error, "%s has no samples", profile->name);
}

struct perf_run {
    int fd;
    bool is_of_pipe, has_times, has_lines;
};

static bool run_perf(struct perf_run run, struct foreign_profile *profile, struct error *error)
{
    AUTO_FREE char *fields =
        text_format("--fields=comm,pid,tid,period,event,ip,sym,dso%s%s",
                    run.has_times ? ",time" : "", run.has_lines ? ",srcline" : "");
    const char *command[] = {
        "perf",
        "script",
        run.is_of_pipe ? "--input=-" : "--input=/dev/stdin",
        fields,
        "--ns",
        "--header",
        "--show-lost-events",
        "--full-source-path",
        "--no-inline",
        "--no-demangle", /* names are raw in recordings too */
        "--force",       /* it may have been recorded by another user */
        NULL,
    };

    lseek(run.fd, 0, SEEK_SET);

    AUTO(tool) struct tool *perf = tool_start(command, run.fd, error);

    if (perf)
        return parse_output(perf, profile, error);
    error_prefix(error, "%s is a perf.data file, which takes perf to read", profile->name);
    return error_remedy(error, "install perf (linux-perf or linux-tools); or run 'perf script -F "
                               "+pid' where it was recorded, and give that text");
}

bool perf_data_parse(struct input *input, bool needs_lines, struct foreign_profile *profile,
                     struct error *error)
{
    struct cursor head = input_waiting(input);

    cursor_take(&head, strlen(PERF_DATA_MAGIC));

    bool is_of_pipe = cursor_u64(&head) == PIPE_HEADER_SIZE;
    bool needs_copy = !input->size || input->gzip;
    AUTO(stream) FILE *copy = needs_copy ? save_copy(input, error) : NULL;

    if (needs_copy && !copy)
        return false;

    struct perf_run run = {copy ? fileno(copy) : input->fd, is_of_pipe, true, needs_lines};

    progress_end(&input->progress);
    if (run_perf(run, profile, error))
        return true;
    /* perf refuses to print a field that was not recorded, as with --per-thread. */
    run.has_times = false;
    return !profile->samples.count && strstr(error->message, "TIME attribute") &&
           run_perf(run, profile, error);
}
