#include "agent/symbols/jit_names.h"

#include "common/text.h"

#include <string.h>

#define KIND(name) VIRTPROF__FRAME_KIND__FRAME_KIND_##name

/* "Cart.total:/srv/shop/cart.py" */
static void find_python_file(const char *name, struct buffer *file)
{
    const char *colon = strchr(name, ':');

    if (colon)
        buffer_printf(file, "%s", colon + 1);
}

/* "*total /srv/shop/cart.js:12:3". That line is where the function starts, not where it was. */
static void find_v8_file(const char *name, struct buffer *file)
{
    const char *start = strstr(name, " /") ?: strstr(name, " file:") ?: strstr(name, " node:");

    if (!start++)
        return;

    const char *end = start + strlen(start);

    for (const char *colon; (colon = memrchr(start, ':', end - start)) &&
                            colon + 1 + strspn(colon + 1, "0123456789") == end;)
        end = colon;
    buffer_append(file, start, end - start);
}

static const struct {
    const char *prefix;
    Virtprof__FrameKind kind;
    void (*find_file)(const char *rest, struct buffer *file);
} forms[] = {
    {"py::", KIND(PYTHON), find_python_file},
    {"JS:", KIND(JAVASCRIPT), find_v8_file},
    {"LazyCompile:", KIND(JAVASCRIPT), find_v8_file},
    {"InterpretedFunction:", KIND(JAVASCRIPT), find_v8_file},
    {"Function:", KIND(JAVASCRIPT), find_v8_file},
    {"Script:", KIND(JAVASCRIPT), find_v8_file},
    {"Eval:", KIND(JAVASCRIPT), find_v8_file},
};

void jit_name_describe(struct frame_description *frame, struct buffer *space)
{
    TABLE_EACH (form, forms) {
        if (!text_starts_with(frame->name, form->prefix))
            continue;
        space->size = 0;
        form->find_file(frame->name + strlen(form->prefix), space);
        frame->kind = form->kind;
        frame->file = space->size ? buffer_text(space) : NULL;
        return;
    }
}

/*
 * V8 puts a program's data in names: the pattern of a regular expression, which may have been built
 * from anything, and a script's URL, whose query may hold a token and which may be its whole text.
 */
void jit_name_cut_program_data(char *name)
{
    char *script = text_starts_with(name, "data:") ? name : strstr(name, " data:");
    char *url = strstr(name, "://");

    if (text_starts_with(name, "RegExp:") || text_starts_with(name, "RegExp.>") ||
        text_starts_with(name, "RegExp.<"))
        name[strlen("RegExp")] = '\0';
    else if (script)
        strchr(script, ':')[1] = '\0';
    if (url)
        url[strcspn(url, "?#")] = '\0';
}
