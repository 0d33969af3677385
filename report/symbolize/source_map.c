#include "report/symbolize/source_map.h"

#include "common/debug_paths.h"
#include "common/log.h"
#include "common/text.h"
#include "report/symbolize/parser_process.h"

struct source_map {
    char *path;
    uint64_t number;     /* the parser's */
    unsigned generation; /* of that parser */
    bool has_failed;     /* it made a parser crash or hang */
    enum source_worth worth;
    struct buffer build_id;
    char *debug_link;
    char *texts; /* of the last answer */
    bool has_warned;

    /* Where else its other files may be. */
    char *module_path;
    struct debug_sources sources;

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

    free(map->debug_link);
    map->debug_link = text_copy(cursor_string(&reply));
    map->worth = MIN(worth, WORTH_LINES);
    map->build_id.size = map->supplement_link.size = 0;
    buffer_append(&map->build_id, build_id.bytes, build_id.size);
    if (!reply.failed)
        buffer_append(&map->supplement_link, reply.bytes + reply.at, cursor_left(&reply));
    map->has_sought_supplement = false;
    return !reply.failed;
}

static void reload_if_parser_is_new(struct source_map *map)
{
    if (!map->has_failed && map->generation != parser_generation())
        map->has_failed = !load(map);
}

static struct cursor ask(struct source_map *map, enum parser_request request, uint64_t argument)
{
    reload_if_parser_is_new(map);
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
    free(map->debug_link);
    free(map->module_path);
    free(map->path);
    free(map);
}

void source_map_set_origin(struct source_map *map, const char *module_path,
                           struct debug_sources sources)
{
    map->module_path = text_copy(module_path);
    map->sources = sources;
}

const uint8_t *source_map_build_id(const struct source_map *map, size_t *size)
{
    *size = map->build_id.size;
    return map->build_id.bytes;
}

const char *source_map_path(const struct source_map *map)
{
    return map->path;
}

const char *source_map_debug_link(const struct source_map *map)
{
    return *map->debug_link ? map->debug_link : NULL;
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

static void warn_once(struct source_map *map, const char *lack, const char *cause)
{
    AUTO_FREE char *shown = text_printable(cause);

    if (!map->has_warned)
        log_warning("some %s of %s are missing: %s", lack, text_basename(map->module_path), shown);
    map->has_warned = true;
}

static void warn_of_file(struct source_map *map, const char *name)
{
    AUTO_FREE char *cause = text_format("put %s in a folder, and give --debug-dir", name);

    warn_once(map, "inlined functions", cause);
}

/* Beside the debug file, and in the user's folders: by its name as given, and by its last part. */
static bool visit_near(const struct source_map *map, const char *name, debug_path_visitor *visit,
                       void *context)
{
    AUTO_FREE char *own_folder = duplicate(map->path, text_basename(map->path) - map->path);

    for (size_t i = 0; i <= map->sources.folders->count; i++) {
        const char *folder = i             ? map->sources.folders->items[i - 1]
                             : *own_folder ? own_folder
                                           : ".";
        AUTO_FREE char *whole = text_format("%s/%s", folder, name);
        AUTO_FREE char *last = text_format("%s/%s", folder, text_basename(name));

        if (visit(context, whole) || (strchr(name, '/') && visit(context, last)))
            return true;
    }
    return false;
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

static bool try_other_sources(struct source_map *map, const struct debug_query *query)
{
    AUTO_FREE char *path =
        map->sources.find(map->sources.context, query->build_id, query->build_id_size,
                          map->sources.may_fetch ? map->module_path : NULL);

    return path && try_supplement(map, path);
}

static void attach_supplement(struct source_map *map)
{
    struct cursor link = cursor_over(map->supplement_link.bytes, map->supplement_link.size);
    const char *name = cursor_string(&link);

    map->has_sought_supplement = true;
    source_map_free(TAKE(map->supplement));
    if (cursor_left(&link) < 2)
        return;

    struct debug_query query = {link.bytes + link.at, cursor_left(&link), name,
                                .folders = map->sources.folders};

    if ((*name == '/' && try_supplement(map, name)) || visit_near(map, name, try_supplement, map) ||
        debug_paths_visit(&query, try_supplement, map) || try_other_sources(map, &query))
        ask(map, PARSE_ATTACH, map->supplement->number);
    else
        warn_of_file(map, name);
}

struct split_search {
    struct source_map *map;
    uint64_t address;
};

static bool try_split(void *context, const char *path)
{
    struct split_search *search = context;

    if (!parser_open_file(path))
        return false;

    struct cursor reply = ask(search->map, PARSE_SPLIT, search->address);

    return cursor_uleb(&reply);
}

/* A package is named after the program, or after its debug file. */
static void attach_split(struct source_map *map, uint64_t address, struct cursor wanted)
{
    struct split_search search = {map, address};
    AUTO_FREE char *name = text_copy(cursor_string(&wanted));
    AUTO_FREE char *as_built =
        text_format("%s/%s", *name == '/' ? "" : cursor_string(&wanted), name);
    AUTO_FREE char *own_package = text_format("%s.dwp", map->path);
    AUTO_FREE char *package = text_format("%s.dwp", map->module_path);

    if (!try_split(&search, own_package) && !try_split(&search, package) &&
        !try_split(&search, as_built) && !visit_near(map, name, try_split, &search) &&
        !visit_near(map, package, try_split, &search))
        warn_of_file(map, name);
}

size_t source_map_places(struct source_map *map, uint64_t address,
                         struct source_place places[INLINE_DEPTH_LIMIT])
{
    reload_if_parser_is_new(map);
    if (!map->has_sought_supplement)
        attach_supplement(map);

    struct cursor reply = ask(map, PARSE_PLACES, address);
    uint64_t outcome = cursor_uleb(&reply);

    if (outcome == PLACES_NEED_SPLIT) {
        attach_split(map, address, reply);
        reply = ask(map, PARSE_PLACES, address);
        outcome = cursor_uleb(&reply);
    }
    if (outcome == PLACES_DAMAGED)
        warn_once(map, "source lines", "its DWARF is damaged, or compressed in an unknown way");
    reply = cursor_slice(&reply, cursor_left(&reply));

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

void source_map_checksums(struct source_map *map, uint64_t address, struct buffer *sums)
{
    struct cursor reply = ask(map, PARSE_CHECKSUMS, address);

    buffer_append(sums, reply.bytes, reply.size - reply.size % SOURCE_CHECKSUM_SIZE);
}
