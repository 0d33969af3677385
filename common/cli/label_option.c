#include "common/cli/label_option.h"

#include "common/text.h"
#include "common/text_file.h"

#include <string.h>

#define SEPARATORS ",; \t"
#define QUOTES "\"'"

/* A separator ends a label only if "KEY=" follows, so that "zones=a,b" keeps its value. */
static char *cut_first(char **rest)
{
    char *first = *rest, *at = first + strcspn(first, "=");

    at += strspn(at, "= \t");
    if (*at && strchr(QUOTES, *at))
        at = strchr(at + 1, *at) ?: at;
    *rest = NULL;
    while (!*rest && (at = strpbrk(at, SEPARATORS))) {
        char *key = at + strspn(at, SEPARATORS), *after = key + strcspn(key, SEPARATORS "=");

        if (after > key && after[strspn(after, " \t")] == '=') {
            *at = '\0';
            *rest = key;
        } else if (!*key) {
            *at = '\0';
        }
        at = key;
    }
    return first;
}

bool option_labels(void *field, const char *text, struct error *error)
{
    AUTO_FREE char *copy = text_copy(text);

    for (char *rest = copy; rest;) {
        char *value = cut_first(&rest);
        const char *key = text_trim(strsep(&value, "="));

        if (!*key || strpbrk(key, ",;!" QUOTES) || (value && *value == '=')) {
            error_usage(error, "'%s' is not of the form KEY=VALUE", text);
            return error_remedy(error, "write it like role=web, or role=web,env=prod");
        }
        ARRAY_PUSH((string_list *)field,
                   value ? text_format("%s=%s", key, text_unquote(value)) : text_copy(key));
    }
    return true;
}
