#include "common/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_decode(const void *bytes, size_t size, int32_t *code)
{
    utf8proc_ssize_t used = utf8proc_iterate(bytes, (utf8proc_ssize_t)size, code);

    if (used > 0)
        return used;
    *code = UTF8_INVALID;
    return 1;
}

/* Steps over one character, and returns its columns. */
static size_t take_width(const char **at)
{
    int32_t code;

    *at += utf8_decode(*at, strnlen(*at, sizeof(code)), &code);
    return code == UTF8_INVALID ? 1 : utf8proc_charwidth(code);
}

size_t utf8_width(const char *text)
{
    size_t width = 0;

    while (*text)
        width += take_width(&text);
    return width;
}

size_t utf8_head_size(const char *text, size_t width)
{
    const char *end = text, *next = text;

    for (size_t used = 0; *next && (used += take_width(&next)) <= width;)
        end = next;
    return end - text;
}

const char *utf8_tail(const char *text, size_t width)
{
    for (size_t left = utf8_width(text); left > width;)
        left -= take_width(&text);
    /* A combining mark goes with the character that it follows. */
    return text + utf8_head_size(text, 0);
}
