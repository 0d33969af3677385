#include "common/error.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void start(struct error *error, const char *format, va_list arguments)
{
    struct error fresh = {0}; /* the arguments may point into the old one */

    vsnprintf(fresh.message, sizeof(fresh.message), format, arguments);
    *error = fresh;
}

static void append_cause(struct error *error, const char *cause)
{
    size_t used = strlen(error->message);

    snprintf(error->message + used, sizeof(error->message) - used, ": %s", cause);
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    start(error, format, arguments);
    va_end(arguments);
    return false;
}

bool error_system(struct error *error, int code, const char *format, ...)
{
    char space[128], cause[128];
    va_list arguments;

    va_start(arguments, format);
    start(error, format, arguments);
    va_end(arguments);

    snprintf(cause, sizeof(cause), "%s", strerror_r(code, space, sizeof(space)));
    cause[0] = (char)tolower((unsigned char)cause[0]);
    append_cause(error, cause);
    error->code = code;
    return false;
}

bool error_usage(struct error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    start(error, format, arguments);
    va_end(arguments);
    error->is_usage = true;
    return false;
}

bool error_remedy(struct error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->remedy, sizeof(error->remedy), format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...)
{
    struct error inner = *error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
    append_cause(error, inner.message);
    return false;
}

bool is_denial(int code)
{
    return code == EACCES || code == EPERM;
}
