/*
 * Progress and warnings, on standard error. Safe from any thread. Everything passes through
 * text_escape(), so a name from outside cannot drive the terminal. While nobody reads standard
 * error, lines are dropped and counted.
 */
#pragma once

#include "common/error.h"

void log_note(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
/* Shown only when VIRTPROF_DEBUG is set. */
void log_debug(const char *format, ...) PRINTF_LIKE(1, 2);

/* A failure that ends the command, and one that it carries on from. Both show the remedy. */
void log_error(const struct error *error);
void log_retry(const struct error *error);

/* Takes no lock and never waits, since another thread may be stuck in a write. */
void log_last_words(const char *text);

/* A whole line that another process has made. */
void log_line(const char *line, size_t size);
/* Sends the lines there in place of standard error, and drops status lines. For a child. */
void log_redirect(void (*take)(const char *line, size_t size));

/* A line that is rewritten in place, on a terminal only. Any other message replaces it. */
void log_status(const char *format, ...) PRINTF_LIKE(1, 2);
void log_status_clear(void);
