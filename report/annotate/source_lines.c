#include "report/annotate/source_lines.h"

#include "common/buffer.h"
#include "common/text.h"
#include "report/analysis/function_match.h"
#include "report/annotate/source_search.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define CONTEXT_LINES 3
#define LINES_SOUGHT 2000 /* for a function's ends, beyond its samples */
#define LINE_SIZE_LIMIT 400
#define TAB_WIDTH 4
#define FILE_URL "file://" /* as Node.js names a module */

/* What a listing's source is checked against. */
struct expectation {
    struct source_query query;
    uint32_t first, last;    /* sampled lines */
    int64_t made;            /* when the debug file was, or else when the program was started */
    struct buffer checksums; /* of which the file's is one, unless there are none */
};

static void expectation_auto(struct expectation *expected)
{
    buffer_release(&expected->checksums);
}

char *function_own_name(const char *function)
{
    AUTO_FREE char *stable = function_stable_name(function);
    const char *name = NULL, *end = NULL;
    int depth = 0;

    for (const char *at = stable; *at && !(!depth && name && text_starts_with(at - 1, ") "));
         at++) {
        depth += (strchr("(<[{", *at) != NULL) - (depth && strchr(")>]}", *at));
        if (depth || !(is_name_character(*at) || *at == '$'))
            continue;
        name = at == end ? name : at;
        end = at + 1;
    }

    AUTO_FREE char *own = name ? duplicate(name, end - name) : NULL;
    bool is_of_closure = text_ends_with(stable, ".func") || text_ends_with(stable, ".gowrap") ||
                         text_ends_with(stable, ".deferwrap");

    return own && !is_of_closure && !strchr(own, '$') && !isdigit((unsigned char)*own) ? TAKE(own)
                                                                                       : NULL;
}

/* A guest can send any path with the build ID of a file that this machine has. */
static bool is_from_debug_file(const struct function_listing *listing, struct source_map *map)
{
    struct source_place places[INLINE_DEPTH_LIMIT];
    size_t count = map ? source_map_places(map, listing->lines.items->address, places) : 0;

    for (size_t i = 0; i < count; i++)
        if (places[i].file && text_equal(places[i].file, listing->file))
            return true;
    return false;
}

static int64_t time_built(const struct source_map *map)
{
    struct stat status;

    return stat(source_map_path(map), &status) == 0 &&
                   status.st_mtim.tv_sec < INT64_MAX / SECOND - 1
               ? status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec
               : INT64_MAX;
}

static size_t indent_of(const char *line)
{
    size_t width = 0;

    for (; *line == ' ' || *line == '\t'; line++)
        width += *line == '\t' ? TAB_WIDTH - width % TAB_WIDTH : 1;
    return width;
}

/* Without its indentation; empty beyond the file. */
static const char *code_at(const struct source_file *file, uint32_t number)
{
    const char *line = number && number <= file->lines.count ? file->lines.items[number - 1] : "";

    return line + strspn(line, " \t\f");
}

static bool can_run(const char *code)
{
    return *code && !text_starts_with(code, "//") && !text_starts_with(code, "# ");
}

/* How the file is seen to differ from the one that was profiled, or NULL. The caller frees it. */
static char *find_change(const struct function_listing *listing, const struct expectation *expected,
                         const struct source_file *file)
{
    const char *name = expected->query.name;
    uint32_t mention = name ? source_first_mention(file, name) : 0;

    for (size_t at = 0; at < expected->checksums.size; at += SOURCE_CHECKSUM_SIZE)
        if (memcmp(expected->checksums.bytes + at, file->md5, sizeof(file->md5)) == 0)
            return NULL;
    if (expected->checksums.size)
        return text_copy("has changed: its checksum is not the one in the debug file");
    ARRAY_EACH (row, &listing->lines)
        if (row->line && !can_run(code_at(file, row->line)))
            return text_format("has changed: line %u has samples, but no code", row->line);
    /* A macro may have made the name, so it is no sign if that is nowhere. */
    if (expected->query.is_from_debug_file && mention && listing->start_line &&
        listing->start_line <= expected->first && !strstr(code_at(file, listing->start_line), name))
        return text_format("seems to have changed: %s was at line %u", name, listing->start_line);
    if (!expected->query.is_from_debug_file && name && (!mention || mention > expected->last))
        return text_format("seems to have changed: it has no %s before line %u", name,
                           expected->last);
    if (file->modified > expected->made)
        return text_format("may have changed: it is newer than %s",
                           expected->query.is_from_debug_file ? "the build"
                                                              : "the profiled process");
    return NULL;
}

/* The nearest line with the name that the first sample is indented under, or opens a block on. */
static uint32_t find_declaration(const struct source_file *file, const struct expectation *expected)
{
    size_t least = SIZE_MAX;

    for (uint32_t at = MIN(expected->first, file->lines.count);
         expected->query.name && at && expected->first - at < LINES_SOUGHT; at--) {
        const char *code = code_at(file, at);
        size_t indent = indent_of(file->lines.items[at - 1]);
        bool opens_block =
            text_ends_with(code, ":") || strchr(code, '{') || *code_at(file, at + 1) == '{';

        if (!can_run(code) || *code == '#' || indent > least)
            continue;
        if (line_mentions(code, expected->query.name) &&
            (opens_block || (indent < least && at < expected->first)))
            return at;
        least = indent;
    }
    return 0;
}

static uint32_t find_end(const struct source_file *file, uint32_t declaration, uint32_t last)
{
    size_t outer = indent_of(file->lines.items[declaration - 1]);
    uint32_t end = last;

    if (last > declaration && last <= file->lines.count && *code_at(file, last) == '}' &&
        indent_of(file->lines.items[last - 1]) <= outer)
        return last;
    for (uint32_t at = last + 1; at <= file->lines.count && at - last < LINES_SOUGHT; at++) {
        const char *code = code_at(file, at);

        if (indent_of(file->lines.items[at - 1]) > outer || *code == '{')
            end = *code ? at : end;
        else if (*code == '}' || text_equal(code, "end"))
            return at;
        else if (*code && *code != '#' &&
                 !(is_name_character(*code) && !strchr(code, ' ') && text_ends_with(code, ":")))
            break; /* it is neither a directive nor a label */
    }
    return end;
}

static char *shown_text(const char *line)
{
    struct buffer text = {0};

    for (; *line && text.size < LINE_SIZE_LIMIT; line++) {
        if (*line == '\t')
            buffer_printf(&text, "%*s", (int)(TAB_WIDTH - text.size % TAB_WIDTH), "");
        else
            buffer_append(&text, line, 1);
    }
    if (*line)
        buffer_printf(&text, "...");
    return buffer_text(&text);
}

static void add_lines(struct function_listing *listing, const struct expectation *expected,
                      const struct source_file *file)
{
    bool has_start =
        listing->start_line && listing->start_line <= MIN(expected->first, file->lines.count);
    uint32_t declaration = has_start ? listing->start_line : find_declaration(file, expected);
    uint64_t next = declaration ?: expected->first - MIN(expected->first - 1, CONTEXT_LINES);
    uint64_t end = declaration ? find_end(file, declaration, MIN(expected->last, file->lines.count))
                               : (uint64_t)expected->last + CONTEXT_LINES;
    annotated_rows sampled = listing->lines;

    end = MIN(end, file->lines.count);
    listing->lines = (annotated_rows){0};
    for (size_t at = 0; at < sampled.count || next <= end;) {
        bool is_sampled = at < sampled.count && (sampled.items[at].line <= next || next > end);
        struct annotated_row row =
            is_sampled ? sampled.items[at++] : (struct annotated_row){.line = next};

        next += row.line == next;
        if (row.line && row.line <= file->lines.count)
            row.text = shown_text(file->lines.items[row.line - 1]);
        ARRAY_PUSH(&listing->lines, row);
    }
    ARRAY_RELEASE(&sampled);
}

/* It is the build's own, whenever it was fetched. */
static struct source_file *fetch_source(const struct profile_module *module, const char *path,
                                        source_fetcher *fetch)
{
    AUTO_FREE char *fetched = fetch(module->build_id, module->build_id_size, module->path, path);
    struct error error;
    struct source_file *file = fetched ? source_file_read_fetched(fetched, &error) : NULL;

    if (file)
        file->modified = 0;
    return file;
}

/* Java's source files lie in the folders of their packages. The caller frees it. */
static char *path_to_seek(const struct function_listing *listing,
                          const struct profile_function *function)
{
    AUTO_FREE char *package = text_copy(function->name);
    char *method = strrchr(package, '.');
    char *class = method ? memrchr(package, '.', method - package) : NULL;

    if (text_starts_with(listing->file, FILE_URL))
        return text_copy(listing->file + strlen(FILE_URL));
    if (!class || strchr(listing->file, '/') ||
        function->kind != frame_kind_of(VIRTPROF__FRAME_KIND__FRAME_KIND_JAVA, 0))
        return text_copy(listing->file);
    *class = '\0';
    for (char *at = package; (at = strchr(at, '.'));)
        *at = '/';
    return text_format("%s/%s", package, listing->file);
}

static struct source_file *find_source(const struct function_listing *listing,
                                       const struct profile_module *module,
                                       const struct expectation *expected,
                                       const struct annotate_request *request, struct error *error)
{
    const struct source_query *query = &expected->query;
    struct source_file *file = source_search_folders(query->path, &request->source_folders, error);
    struct error ignored;

    if (file || error->code != ENOENT)
        return file;
    file = (request->keeps_to_folders ? NULL : source_search_recorded(query, error))
               ?: source_search_folders(query->path, &request->debug_folders, &ignored);

    AUTO_FREE char *change = file ? find_change(listing, expected, file) : NULL;
    struct source_file *fetched = (!file || change) && query->is_from_debug_file && request->fetch
                                      ? fetch_source(module, listing->file, request->fetch)
                                      : NULL;

    if (fetched)
        source_file_free(file);
    return fetched ?: file;
}

static const char *why_no_lines(const struct profile *profile,
                                const struct function_listing *listing)
{
    const struct profile_module *module = &profile->modules.items[listing->module];

    if (profile->functions.items[listing->function].kind->is_kernel)
        return "the kernel's frames have none";
    if (module->was_sought)
        return "build it with -g, install its debug package, or give --debug-dir";
    return "the profile has none for it. In perf's text they take -F +srcline";
}

void listing_add_source(struct function_listing *listing, struct profile *profile,
                        const struct annotate_request *request)
{
    const struct profile_module *module = &profile->modules.items[listing->module];
    const struct annotated_row *lines = listing->lines.items;
    uint32_t last = lines[listing->lines.count - 1].line;

    if (!listing->file || !last) {
        listing_warn(listing, "no source lines: %s", why_no_lines(profile, listing));
        return;
    }

    AUTO_FREE char *name = function_own_name(profile_function_name(profile, listing->function));
    AUTO_FREE char *path = path_to_seek(listing, &profile->functions.items[listing->function]);
    AUTO(expectation)
    struct expectation expected = {
        .query = {path, name, is_from_debug_file(listing, module->source_map),
                  profile->was_recorded_here},
        .first = lines[0].line ?: lines[1].line,
        .last = last,
    };
    struct error error;

    if (expected.query.is_from_debug_file)
        source_map_checksums(module->source_map, lines->address, &expected.checksums);
    expected.made =
        expected.query.is_from_debug_file ? time_built(module->source_map) : listing->started;

    AUTO(source_file)
    struct source_file *file = find_source(listing, module, &expected, request, &error);

    if (!file) {
        if (error.code == ENOENT)
            error_set(&error, "cannot find %s", listing->file);
        listing_warn(listing, "%s; --source-dir names the folder that has the source",
                     error.message);
        return;
    }

    AUTO_FREE char *change = find_change(listing, &expected, file);

    if (change)
        listing_warn(listing, "%s %s, so the times may be beside the wrong lines", file->path,
                     change);
    listing->has_changed = change;
    listing->source_path = text_copy(file->path);
    add_lines(listing, &expected, file);
}
