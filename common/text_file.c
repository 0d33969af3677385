#include "common/text_file.h"

#include "common/file.h"
#include "common/text.h"
#include "common/utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define BYTE_ORDER_MARK 0xfeff
#define NO_BREAK_SPACE "\u00a0"

static void refuse_encoding(const char *path, size_t line, struct error *error)
{
    error_set(error, "cannot read %s: line %zu is not UTF-8 text", path, line);
    error_remedy(error, "save it as UTF-8, or convert it: iconv -f UTF-16 -t UTF-8 FILE\n"
                        "(Windows PowerShell writes UTF-16; for others, see 'file FILE')");
}

char *text_file_decode(const char *path, const void *bytes, size_t size, struct error *error)
{
    AUTO_FREE char *text = allocate(size + 1, 1);
    char *end = text;
    int32_t code = 0;

    for (size_t at = 0, line = 1, step; at < size; at += step) {
        const char *character = (const char *)bytes + at;
        bool follows_cr = code == '\r';

        step = utf8_decode(character, size - at, &code);
        if (code == UTF8_INVALID || code == '\0') {
            refuse_encoding(path, line, error);
            return NULL;
        }
        if (code == '\r' || (code == '\n' && !follows_cr)) {
            *end++ = '\n';
            line++;
        } else if (code != '\n' && code != BYTE_ORDER_MARK) {
            end = mempcpy(end, character, step);
        }
    }
    return TAKE(text);
}

char *text_file_read(const char *path, size_t limit, struct error *error)
{
    AUTO(buffer) struct buffer contents = {0};
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd >= 0 && file_read_all(fd, limit, &contents))
        return text_file_decode(path, contents.bytes, contents.size, error);
    error_system(error, errno, "cannot read %s", path);
    return NULL;
}

char *text_unquote(char *text)
{
    static const struct {
        const char *open, *close;
    } quotes[] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

    /* Web pages and chat programs put these around what is copied from them. */
    while (text_starts_with(text = text_trim(text), NO_BREAK_SPACE))
        text += strlen(NO_BREAK_SPACE);
    while (text_ends_with(text_trim(text), NO_BREAK_SPACE))
        text[strlen(text) - strlen(NO_BREAK_SPACE)] = '\0';
    TABLE_EACH (pair, quotes) {
        if (text_starts_with(text, pair->open) &&
            text_ends_with(text + strlen(pair->open), pair->close)) {
            text[strlen(text) - strlen(pair->close)] = '\0';
            return text + strlen(pair->open);
        }
    }
    return text;
}
