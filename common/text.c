#include "common/text.h"

#include "common/memory.h"

#include <ctype.h>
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

static bool is_harmless(uint32_t code)
{
    bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    bool invalid = (code >= 0xd800 && code <= 0xdfff) || code > 0x10ffff;

    return !controls && !reorders && !invalid;
}

/* The bytes in the character at `at`, or 0 if it is malformed or not harmless. */
static size_t harmless_size(const uint8_t *at, size_t left)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    if (*at < 0x80)
        return is_harmless(*at);

    size_t size = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    uint32_t code = *at & (0x7fU >> size);

    if (!size || size > left)
        return 0;
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= smallest[size] && is_harmless(code) ? size : 0;
}

void text_escape(char *out, size_t capacity, const void *bytes, size_t size)
{
    const uint8_t *in = bytes;
    size_t used = 0;

    for (size_t at = 0; at < size;) {
        size_t kept = harmless_size(in + at, size - at);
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
