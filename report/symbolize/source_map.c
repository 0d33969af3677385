#include "report/symbolize/source_map.h"

#include "common/debug_paths.h"
#include "common/text.h"
#include "report/symbolize/parser_process.h"

struct source_map {
    char *path;
    uint64_t number;     /* the parser's */
    unsigned generation; /* of that parser */
    bool has_failed;     /* it made a parser crash or hang */
    enum source_worth worth;
    struct buffer build_id;
    char *texts; /* of the last answer */

    /* dwz moves what several files share into one more. */
    struct buffer supplement_link;
    struct source_map *supplement;
    bool has_sought_supplement;
};

static bool load(struct source_map *map)
{
    if (!parser_open_file(map->path))
        return false;

    struct cursor reply = parser_ask(PARSE_FILE, NULL, 0, map->path);

    map->number = cursor_uleb(&reply);
    map->generation = parser_generation();

    uint64_t worth = cursor_uleb(&reply);
    struct cursor build_id = cursor_slice(&reply, cursor_uleb(&reply));

    map->worth = MIN(worth, WORTH_LINES);
    map->build_id.size = map->supplement_link.size = 0;
    buffer_append(&map->build_id, build_id.bytes, build_id.size);
    if (!reply.failed)
        buffer_append(&map->supplement_link, reply.bytes + reply.at, cursor_left(&reply));
    map->has_sought_supplement = false;
    return !reply.failed;
}

static struct cursor ask(struct source_map *map, enum parser_request request, uint64_t argument)
{
    if (!map->has_failed && map->generation != parser_generation())
        map->has_failed = !load(map);
    if (map->has_failed)
        return (struct cursor){.failed = true};

    uint64_t fields[] = {map->number, argument};
    struct cursor reply = parser_ask(request, fields, sizeof(fields), map->path);

    map->has_failed = reply.failed;
    return reply;
}

struct source_map *source_map_open(const char *path)
{
    AUTO(source_map) struct source_map *map = NEW(struct source_map);

    map->path = text_copy(path);
    map->has_failed = !load(map);
    return map->has_failed ? NULL : TAKE(map);
}

void source_map_free(struct source_map *map)
{
    if (!map)
        return;
    if (map->generation == parser_generation())
        ask(map, PARSE_CLOSE, 0);
    source_map_free(map->supplement);
    buffer_release(&map->build_id);
    buffer_release(&map->supplement_link);
    free(map->texts);
    free(map->path);
    free(map);
}

const uint8_t *source_map_build_id(const struct source_map *map, size_t *size)
{
    *size = map->build_id.size;
    return map->build_id.bytes;
}

enum source_worth source_map_worth(const struct source_map *map)
{
    return map->worth;
}

const char *source_map_name(struct source_map *map, uint64_t address)
{
    struct cursor reply = ask(map, PARSE_NAME, address);
    const char *name = cursor_string(&reply);

    free(map->texts);
    map->texts = text_copy(name);
    return *name ? map->texts : NULL;
}

static bool try_supplement(void *context, const char *path)
{
    struct source_map *map = context;
    struct cursor link = cursor_over(map->supplement_link.bytes, map->supplement_link.size);
    AUTO(source_map) struct source_map *candidate = source_map_open(path);

    cursor_string(&link);
    if (candidate && candidate->build_id.size == cursor_left(&link) &&
        memcmp(candidate->build_id.bytes, link.bytes + link.at, cursor_left(&link)) == 0)
        map->supplement = TAKE(candidate);
    return map->supplement;
}

static void attach_supplement(struct source_map *map)
{
    struct cursor link = cursor_over(map->supplement_link.bytes, map->supplement_link.size);
    const char *name = cursor_string(&link);

    map->has_sought_supplement = true;
    source_map_free(TAKE(map->supplement));
    if (cursor_left(&link) < 2)
        return;

    int folder_size = *name == '/' ? 0 : (int)(text_basename(map->path) - map->path);
    AUTO_FREE char *path = text_format("%.*s%s", folder_size, map->path, name);
    struct debug_query query = {link.bytes + link.at, cursor_left(&link), .path = path};

    if (try_supplement(map, path) || debug_paths_visit(&query, try_supplement, map))
        ask(map, PARSE_ATTACH, map->supplement->number);
}

size_t source_map_places(struct source_map *map, uint64_t address,
                         struct source_place places[INLINE_DEPTH_LIMIT])
{
    if (!map->has_sought_supplement)
        attach_supplement(map);

    struct cursor reply = ask(map, PARSE_PLACES, address);
    size_t count = 0;

    free(map->texts);
    map->texts = duplicate(reply.bytes, reply.size);
    reply = cursor_over(map->texts, reply.size);
    do {
        uint32_t line = cursor_uleb(&reply), start_line = cursor_uleb(&reply);
        const char *function = cursor_string(&reply), *file = cursor_string(&reply);

        places[count++] = (struct source_place){*function ? function : NULL, *file ? file : NULL,
                                                line, start_line};
    } while (cursor_left(&reply) && count < INLINE_DEPTH_LIMIT);
    return count;
}
