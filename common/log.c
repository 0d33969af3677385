#include "common/log.h"

#include "common/terminal.h"
#include "common/text.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_SIZE 2048
#define READER_PATIENCE 1000 /* milliseconds, for a reader that has kept up so far */

/* Under the lock of stderr, which sanitizers cannot see. */
static _Atomic bool status_is_showing, is_stalled;
static _Atomic size_t dropped_count;
static void (*redirection)(const char *line, size_t size);

/* The descriptor is shared, so it cannot be made non-blocking. A line fits in a pipe that has room.
 */
static bool has_room(void)
{
    is_stalled =
        poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, is_stalled ? 0 : READER_PATIENCE) == 0;
    return !is_stalled;
}

void log_status_clear(void)
{
    flockfile(stderr);
    if (status_is_showing && has_room())
        fputs("\r\033[K", stderr);
    status_is_showing = false;
    funlockfile(stderr);
}

static void write_line(const char *line)
{
    flockfile(stderr);
    log_status_clear();
    if (dropped_count && has_room()) {
        fprintf(stderr, "virtprof: warning: dropped %zu lines while nobody read this log\n",
                dropped_count);
        dropped_count = 0;
    }
    if (has_room())
        fprintf(stderr, "%s\n", line);
    else
        dropped_count++;
    funlockfile(stderr);
}

static void print_line(const char *prefix, const char *text, size_t size)
{
    char line[LINE_SIZE];
    size_t start = snprintf(line, sizeof(line), "%s", prefix);
    int code = errno;

    text_escape(line + start, sizeof(line) - start, text, size);
    if (redirection)
        redirection(line, strlen(line));
    else
        write_line(line);
    errno = code;
}

void log_last_words(const char *text)
{
    is_stalled = true;
    if (has_room())
        dprintf(STDERR_FILENO, "virtprof: %s\n", text);
}

void log_line(const char *line, size_t size)
{
    print_line("", line, size);
}

void log_redirect(void (*take)(const char *line, size_t size))
{
    redirection = take;
    status_is_showing = false;
}

static void print_formatted(const char *prefix, const char *format, va_list arguments)
{
    char text[LINE_SIZE];

    vsnprintf(text, sizeof(text), format, arguments);
    print_line(prefix, text, strlen(text));
}

static void print_error(const char *prefix, const struct error *error)
{
    flockfile(stderr);
    print_line(prefix, error->message, strlen(error->message));
    for (const char *line = error->remedy; *line;) {
        size_t size = strcspn(line, "\n");

        print_line("  ", line, size);
        line += size + (line[size] == '\n');
    }
    funlockfile(stderr);
}

void log_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_formatted("virtprof: ", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_formatted("virtprof: warning: ", format, arguments);
    va_end(arguments);
}

void log_debug(const char *format, ...)
{
    va_list arguments;

    if (!getenv("VIRTPROF_DEBUG"))
        return;
    va_start(arguments, format);
    print_formatted("virtprof: debug: ", format, arguments);
    va_end(arguments);
}

void log_error(const struct error *error)
{
    print_error("virtprof: ", error);
}

void log_retry(const struct error *error)
{
    print_error("virtprof: warning: ", error);
}

void log_status(const char *format, ...)
{
    char text[LINE_SIZE], safe[LINE_SIZE];
    size_t width = terminal_width(STDERR_FILENO);
    va_list arguments;

    if (redirection || !terminal_is_interactive(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    /* A line that wrapped could not be erased again. */
    text_escape(safe, MIN(sizeof(safe), width), text, strlen(text));
    flockfile(stderr);
    if (has_room()) {
        fprintf(stderr, "\r%s\033[K", safe);
        status_is_showing = true;
    }
    funlockfile(stderr);
}
