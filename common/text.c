#include "common/text.h"

#include "common/memory.h"
#include "common/utf8.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ESCAPE_SIZE 4 /* \xNN */

char *text_copy(const char *text)
{
    return duplicate(text, strlen(text));
}

char *text_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);
    return must_have(text);
}

bool text_equal(const char *one, const char *other)
{
    return strcmp(one, other) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);

    return size >= suffix_size && text_equal(text + size - suffix_size, suffix);
}

bool text_matches(const char *pattern, const char *text)
{
    return text_equal(pattern, text) || fnmatch(pattern, text, 0) == 0;
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *text_trim(char *text)
{
    size_t size = strlen(text);

    while (size && isspace((unsigned char)text[size - 1]))
        text[--size] = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static bool is_harmless(int32_t code)
{
    bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

    return code != UTF8_INVALID && !controls && !reorders;
}

void text_escape(char *out, size_t capacity, const void *bytes, size_t size)
{
    const uint8_t *in = bytes;
    size_t used = 0;

    for (size_t at = 0; at < size;) {
        int32_t code;
        size_t step = utf8_decode(in + at, size - at, &code), kept = is_harmless(code) ? step : 0;
        size_t needed = kept ? kept : ESCAPE_SIZE;

        if (used + needed >= capacity)
            break;
        if (kept)
            memcpy(out + used, in + at, kept);
        else
            snprintf(out + used, ESCAPE_SIZE + 1, "\\x%02x", in[at]);
        used += needed;
        at += MAX(kept, 1);
    }
    out[used] = '\0';
}

char *text_printable(const char *text)
{
    size_t size = strlen(text), capacity = size * ESCAPE_SIZE + 1;
    char *out = allocate(capacity, 1);

    text_escape(out, capacity, text, size);
    return reallocate(out, strlen(out) + 1, 1);
}

size_t text_distance(const char *one, const char *other)
{
    size_t size = strlen(other);
    AUTO_FREE size_t *row = allocate(size + 1, sizeof(*row));

    for (size_t i = 0; i <= size; i++)
        row[i] = i;
    for (; *one; one++) {
        size_t diagonal = row[0]++;

        for (size_t i = 1; i <= size; i++) {
            bool differs = tolower((unsigned char)*one) != tolower((unsigned char)other[i - 1]);
            size_t replaced = diagonal + differs, shifted = MIN(row[i], row[i - 1]) + 1;

            diagonal = row[i];
            row[i] = MIN(replaced, shifted);
        }
    }
    return row[size];
}
