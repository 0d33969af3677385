#include "report/export/output.h"

#include "common/output_file.h"
#include "common/text.h"
#include "proto/recording.h"
#include "report/export/otlp_encoder.h"
#include "report/export/pprof_encoder.h"

#include <errno.h>
#include <fcntl.h>
#include <regex.h>
#include <string.h>
#include <unistd.h>

#define OTLP_MARK_WITHIN 24 /* bytes */

/* How each text format of `report` and `stat` starts, as an extended regular expression. */
static const char *const report_starts[] = {
    "^(Guests?|Sampler|Samples) {3,}[^ ]",                       /* text */
    "^[^\n]+ lost [0-9.]+% of its CPU time",                     /* text with a finding */
    "^\\{\n  \"samples\": [0-9]+,\n  \"lost\": ",                /* json */
    "^[^\n]*share,[a-z_]*samples,[a-z_]+[,\n]",                  /* csv */
    "^([^\n]+;[^ \n][^\n]* [0-9]+\n)+[^\n]*$",                   /* folded */
    "^[^\n]* [0-9]+/[0-9]+ +(\\[[0-9]+] +)?[0-9]+\\.[0-9]{6}: ", /* perf-script */
    "^<!DOCTYPE html>\n.*\n<title>virtprof</title>\n",           /* html */
    "^<svg [^>]* class=\"virtprof\" ",                           /* svg */
    "^\n +(time +)?PID  process  ",                              /* stat */
    "^\\{\"type\": \"(interval|summary)\", \"time\": ",          /* stat --json */
};

static const char *const report_extensions[] = {".txt", ".out",  ".log",    ".json", ".jsonl",
                                                ".csv", ".html", ".folded", ".perf", ".svg"};

struct output {
    const char *name;
    struct output_file *file;
    FILE *stream;
};

static bool is_standard(const char *path)
{
    return !path || text_equal(path, "-");
}

bool output_check_apart(const char *path, const char *input, struct error *error)
{
    struct stat written, read;

    if (is_standard(path) || stat(path, &written) != 0 || !S_ISREG(written.st_mode) ||
        (is_standard(input) ? fstat(STDIN_FILENO, &read) : stat(input, &read)) != 0 ||
        written.st_dev != read.st_dev || written.st_ino != read.st_ino)
        return true;
    error_set(error, "will not write a report over %s, which is a recording that it reads", path);
    return error_remedy(error, "-o names the file to write; give it another name");
}

static bool matches(const char *pattern, const char *text)
{
    regex_t compiled;

    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;

    bool is_match = regexec(&compiled, text, 0, NULL, 0) == 0;

    regfree(&compiled);
    return is_match;
}

static bool is_report(const struct existing_file *file)
{
    size_t size = sizeof(PPROF_START) - 1;

    TABLE_EACH (start, report_starts)
        if (matches(*start, file->head))
            return true;
    return (file->head_size >= size && memcmp(file->head, PPROF_START, size) == 0) ||
           memmem(file->head, MIN(file->head_size, (size_t)OTLP_MARK_WITHIN), OTLP_MARK,
                  sizeof(OTLP_MARK) - 1);
}

/* Text under a name that someone may well have meant for a report. */
static bool could_be_meant(const struct existing_file *file)
{
    const char *extension = strrchr(text_basename(file->path), '.');

    if (!file->head_size || strlen(file->head) < file->head_size ||
        text_starts_with(file->head, "#!"))
        return false;
    TABLE_EACH (known, report_extensions)
        if (extension && text_equal(extension, *known))
            return true;
    /* Programs, keys and tokens have no extension either. */
    return !extension && !(file->mode & S_IXUSR) && file->mode & (S_IRGRP | S_IROTH);
}

static enum overwrite_policy replace_reports(const struct existing_file *file, const char **what)
{
    if (is_report(file))
        return OVERWRITE_REPLACE;
    if (is_recording_file(file))
        *what = "a recording";
    return could_be_meant(file) ? OVERWRITE_BACK_UP : OVERWRITE_REFUSE;
}

struct output *output_new(const char *path, struct error *error)
{
    static const struct output_kind kind = {.name = "report", .policy = replace_reports};
    AUTO(output) struct output *output = NEW(struct output);

    output->name = is_standard(path) ? "to standard output" : path;
    if (!(output->file = output_file_new(path ?: "-", &kind, error)))
        return NULL;

    int fd = fcntl(output_file_descriptor(output->file), F_DUPFD_CLOEXEC, 0);

    if (fd < 0 || !(output->stream = fdopen(fd, "w"))) {
        error_system(error, errno, "cannot write %s", output->name);
        descriptor_auto(&fd);
        return NULL;
    }
    return TAKE(output);
}

void output_free(struct output *output)
{
    if (!output)
        return;
    if (output->stream)
        fclose(output->stream);
    output_file_free(output->file);
    free(output);
}

FILE *output_stream(const struct output *output)
{
    return output->stream;
}

bool output_commit(struct output *output, struct error *error)
{
    if (fflush(output->stream) == 0 && !ferror(output->stream))
        return output_file_publish(output->file, error);
    return errno == EPIPE || error_system(error, errno, "cannot write %s", output->name);
}
