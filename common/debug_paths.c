#include "common/debug_paths.h"

#include "common/buffer.h"
#include "common/text.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

static bool visit_build_id(const struct debug_query *query, const char *folder,
                           debug_path_visitor *visit, void *context)
{
    AUTO(buffer) struct buffer path = {0};

    buffer_printf(&path, "%s/.build-id/", folder);
    for (size_t i = 0; i < query->build_id_size; i++)
        buffer_printf(&path, "%02x%s", query->build_id[i], i ? "" : "/");
    buffer_printf(&path, ".debug");
    return query->build_id_size >= 2 && visit(context, buffer_text(&path));
}

bool debug_paths_visit(const struct debug_query *query, debug_path_visitor *visit, void *context)
{
    /* What goes before and after the stripped file's own folder. */
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", ".debug/"}, {SYSTEM_FOLDER, ""}};
    int folder_size = (int)(text_basename(query->path) - query->path);

    for (size_t i = 0; query->folders && i < query->folders->count; i++)
        if (visit_build_id(query, query->folders->items[i], visit, context))
            return true;
    if (visit_build_id(query, SYSTEM_FOLDER, visit, context))
        return true;
    for (size_t i = 0; query->link && i < LENGTH(places); i++) {
        AUTO_FREE char *path = text_format("%s%.*s%s%s", places[i].before, folder_size, query->path,
                                           places[i].after, query->link);

        if (visit(context, path))
            return true;
    }
    return false;
}
