#include "common/log.h"

#include "common/terminal.h"
#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_SIZE 2048

static _Atomic bool status_is_showing; /* under the lock of stderr, which sanitizers cannot see */

void log_status_clear(void)
{
    flockfile(stderr);
    if (status_is_showing)
        fputs("\r\033[K", stderr);
    status_is_showing = false;
    funlockfile(stderr);
}

static void print_line(const char *prefix, const char *text, size_t size)
{
    char safe[LINE_SIZE];

    text_escape(safe, sizeof(safe), text, size);
    flockfile(stderr);
    log_status_clear();
    fprintf(stderr, "%s%s\n", prefix, safe);
    funlockfile(stderr);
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

    if (!terminal_is_interactive(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    /* A line that wrapped could not be erased again. */
    text_escape(safe, MIN(sizeof(safe), width), text, strlen(text));
    flockfile(stderr);
    fprintf(stderr, "\r%s\033[K", safe);
    status_is_showing = true;
    funlockfile(stderr);
}
