/*
 * The one way to fail: return false or NULL, having filled the caller's error with what was
 * tried, on what, why it failed and what to do. Each setter returns false, so that failing is
 * one statement.
 */
#pragma once

#include "common/base.h"

struct error {
    char message[768]; /* lower case, no full stop: "cannot open x: permission denied" */
    char remedy[768];  /* what to do about it, or empty; may have several lines */
    int code;          /* the errno behind it, or 0 */
    bool is_usage;     /* the command line is at fault */
};

bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Like error_set(), with ": " and the text of the errno `code` appended. */
bool error_system(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_usage(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* These two add to an error that is already set. */
bool error_remedy(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Whether an errno is either of the two with which the kernel refuses permission. */
bool is_denial(int code);
