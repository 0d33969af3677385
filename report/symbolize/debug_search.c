#include "report/symbolize/debug_search.h"

#include "common/debug_paths.h"
#include "common/intern.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <unistd.h>

#define WALKED_FILE_LIMIT 200000
#define OPEN_FILE_LIMIT 4096
#define SHORTEST_BUILD_ID 2

struct build {
    char *walked_path; /* the best file in the user's folders */
    enum source_worth walked_worth;
    struct source_map *map;
    bool was_sought, was_fetched;
};

struct debug_search {
    const string_list *folders;
    debug_fetcher *fetch;
    struct intern build_ids;
    ARRAY(struct build) builds;
    bool has_walked;
    size_t open_files;
};

struct lookup {
    const uint8_t *build_id;
    size_t size;
    enum source_worth wanted, worth;
    struct source_map *best;
};

struct debug_search *debug_search_new(const string_list *folders, debug_fetcher *fetch,
                                      struct error *error)
{
    ARRAY_EACH (folder, folders) {
        if (access(*folder, R_OK) != 0) {
            error_system(error, errno, "cannot look for debug files in %s", *folder);
            error_remedy(error, "--debug-dir names a folder of debug files or unstripped programs");
            return NULL;
        }
    }

    struct debug_search *search = NEW(struct debug_search);

    search->folders = folders;
    search->fetch = fetch;
    return search;
}

void debug_search_free(struct debug_search *search)
{
    if (!search)
        return;
    ARRAY_EACH (build, &search->builds) {
        free(build->walked_path);
        source_map_free(build->map);
    }
    ARRAY_RELEASE(&search->builds);
    intern_release(&search->build_ids);
    free(search);
}

/* Valid until the next call. */
static struct build *build_of(struct debug_search *search, const uint8_t *build_id, size_t size)
{
    uint32_t number = intern_add(&search->build_ids, build_id, size, NULL);

    if (number >= search->builds.count)
        ARRAY_PUSH(&search->builds, (struct build){0});
    return &search->builds.items[number];
}

static void index_file(struct debug_search *search, const char *path)
{
    AUTO(source_map) struct source_map *map = source_map_open(path);
    size_t size;

    if (!map)
        return;

    const uint8_t *build_id = source_map_build_id(map, &size);
    struct build *build = build_of(search, build_id, size);

    if (!build->walked_path || source_map_worth(map) > build->walked_worth) {
        free(build->walked_path);
        build->walked_path = text_copy(path);
        build->walked_worth = source_map_worth(map);
    }
}

/* So that any tree will do: a build folder, an unpacked package, or one file. */
static void walk_folder(struct debug_search *search, const char *folder)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    size_t count = 0;

    if (!tree)
        return;
    for (const FTSENT *entry; count < WALKED_FILE_LIMIT && (entry = fts_read(tree)); count++)
        if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
            index_file(search, entry->fts_path);
    fts_close(tree);
    if (count == WALKED_FILE_LIMIT)
        log_warning("looked at only the first %d files in %s", WALKED_FILE_LIMIT, folder);
}

static bool is_met(const struct lookup *lookup)
{
    return lookup->worth >= lookup->wanted;
}

/* Takes the candidate, which may be NULL. */
static void consider(struct lookup *lookup, struct source_map *candidate, const char *path)
{
    AUTO(source_map) struct source_map *map = candidate;
    size_t size = 0;
    const uint8_t *build_id = map ? source_map_build_id(map, &size) : NULL;

    if (!map || size != lookup->size || memcmp(build_id, lookup->build_id, size) != 0 ||
        source_map_worth(map) <= lookup->worth)
        return;
    log_debug("debug file: %s", path);
    source_map_free(lookup->best);
    lookup->worth = source_map_worth(map);
    lookup->best = TAKE(map);
}

static void try_path(struct lookup *lookup, const char *path)
{
    if (path && !is_met(lookup))
        consider(lookup, source_map_open(path), path);
}

static bool visit_path(void *lookup, const char *path)
{
    try_path(lookup, path);
    return is_met(lookup);
}

static const char *walked_path_of(struct debug_search *search, const uint8_t *build_id, size_t size)
{
    if (!search->has_walked)
        ARRAY_EACH (folder, search->folders)
            walk_folder(search, *folder);
    search->has_walked = true;
    return build_of(search, build_id, size)->walked_path;
}

static char *find_supplement(void *context, const uint8_t *build_id, size_t size,
                             const char *module_path)
{
    struct debug_search *search = context;
    const char *walked = walked_path_of(search, build_id, size);

    if (walked)
        return text_copy(walked);
    return module_path ? search->fetch(build_id, size, module_path) : NULL;
}

/* The cheapest first. */
static void seek(struct debug_search *search, struct lookup *lookup, const char *path)
{
    struct debug_query query = {lookup->build_id, lookup->size, path, .folders = search->folders};

    debug_paths_visit(&query, visit_path, lookup);
    if (is_met(lookup))
        return;

    AUTO(source_map) struct source_map *own = *path == '/' ? source_map_open(path) : NULL;
    AUTO_FREE char *link =
        own && source_map_debug_link(own) ? text_copy(source_map_debug_link(own)) : NULL;

    consider(lookup, TAKE(own), path);
    if (link && !is_met(lookup))
        debug_paths_visit(&(struct debug_query){.path = path, .link = link}, visit_path, lookup);
    if (!is_met(lookup))
        try_path(lookup, walked_path_of(search, lookup->build_id, lookup->size));
}

static void fetch(struct debug_search *search, struct lookup *lookup, const char *path)
{
    AUTO_FREE char *fetched = search->fetch(lookup->build_id, lookup->size, path);

    try_path(lookup, fetched);
}

struct source_map *debug_search_find(struct debug_search *search, const uint8_t *build_id,
                                     size_t size, const char *path, enum source_worth wanted,
                                     enum source_worth needed)
{
    struct lookup lookup = {.build_id = build_id, .size = size, .wanted = wanted};

    if (size < SHORTEST_BUILD_ID)
        return NULL;
    if (!build_of(search, build_id, size)->was_sought && search->open_files < OPEN_FILE_LIMIT)
        seek(search, &lookup, path);

    struct build *build = build_of(search, build_id, size);

    build->was_sought = true;
    if (!build->map && !build->was_fetched && lookup.worth < needed && search->fetch &&
        search->open_files < OPEN_FILE_LIMIT) {
        build->was_fetched = true;
        fetch(search, &lookup, path);
    }
    if (lookup.best)
        source_map_set_origin(
            lookup.best, path,
            (struct debug_sources){search->folders, find_supplement, search, build->was_fetched});
    build->map = build->map ?: lookup.best;
    search->open_files += lookup.best != NULL;
    return build->map;
}
