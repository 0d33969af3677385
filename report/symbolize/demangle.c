#include "report/symbolize/demangle.h"

#include "common/text.h"
#include "report/symbolize/parser_process.h"

bool is_mangled(const char *raw_name)
{
    return raw_name[0] == '_' && (raw_name[1] == 'Z' || raw_name[1] == 'R');
}

char *demangle(const char *raw_name)
{
    if (!is_mangled(raw_name))
        return NULL;

    struct cursor reply =
        parser_ask(PARSE_DEMANGLE, raw_name, strlen(raw_name) + 1, "a mangled name");
    const char *name = cursor_string(&reply);

    return *name ? text_copy(name) : NULL;
}

char *demangle_variable(const char *place)
{
    const char *offset = strchrnul(place, '+');
    AUTO_FREE char *symbol = duplicate(place, offset - place);
    AUTO_FREE char *name = demangle(symbol);

    return text_format("%s%s", name ?: symbol, offset);
}
