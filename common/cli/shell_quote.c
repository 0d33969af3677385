#include "common/cli/shell_quote.h"

#include "common/memory.h"
#include "common/text.h"

#include <string.h>

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_"

void shell_quote(struct buffer *line, const char *word)
{
    AUTO_FREE char *printable = text_printable(word);

    if (*word && !word[strspn(word, PLAIN)]) {
        buffer_printf(line, "%s", word);
    } else if (text_equal(printable, word)) {
        buffer_printf(line, "'");
        for (; *word; word++)
            buffer_printf(line, *word == '\'' ? "'\\%c'" : "%c", *word);
        buffer_printf(line, "'");
    } else {
        buffer_printf(line, "$'");
        for (; *word; word++)
            buffer_printf(line, strchr(PLAIN " ()", *word) ? "%c" : "\\x%02x", (uint8_t)*word);
        buffer_printf(line, "'");
    }
}
