/* Every request reads its source anew, so a store or a recording may still be growing. */
#include "common/clock.h"
#include "common/file.h"
#include "common/parse.h"
#include "common/text.h"
#include "host/store/store.h"
#include "host/web/api.h"
#include "report/analysis/steal_finding.h"
#include "report/export/formats.h"
#include "report/export/page.h"
#include "report/export/records.h"
#include "report/profile/recording_loader.h"
#include "report/symbolize/debug_search.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A store has most of its stacks in most steps, so each step adds much to the answer. */
#define STORE_STEPS 240

struct needs {
    int64_t time_step;
    bool has_timeline; /* which then chooses the step */
    bool is_summary, pools_stacks, has_findings, has_labels;
    enum detail detail;
};

bool answer_json(struct answer *answer, json_t *value)
{
    json_dumpf(value, answer->out, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(value);
    return true;
}

static json_t *source_json(const char *id, const char *name, const char *kind)
{
    return json_pack("{ss so ss ss sn sn}", "id", id, "name", records_text(name), "kind", kind,
                     "state", "ready", "error", "remedy");
}

static bool has_numbered_files(const struct web_subject *subject)
{
    return subject->store || subject->path_count > 1;
}

bool answer_sources(const struct api_context *site, UNUSED struct query_string *query,
                    struct answer *answer, UNUSED struct error *error)
{
    const struct web_subject *subject = &site->subject;
    const char *whole = subject->path_count == 1 ? subject->paths[0] : "All recordings";
    json_t *sources = json_array();

    json_array_append_new(sources, subject->store ? source_json("", "Store", "store")
                                                  : source_json("", whole, "recording"));
    for (size_t i = 0; i < subject->path_count && has_numbered_files(subject); i++) {
        AUTO_FREE char *id = text_format("%zu", i + 1);

        json_array_append_new(sources, source_json(id, subject->paths[i], "recording"));
    }
    if (site->recordings)
        web_recordings_list(site->recordings, sources);
    return answer_json(answer, json_pack("{so}", "sources", sources));
}

/* The file behind a source other than the main one. The caller owns the path. */
static char *path_of(const struct api_context *site, const char *id, struct error *error)
{
    uint64_t number;

    if (site->recording)
        return text_copy(site->recording);
    if (id && parse_number(id, 1, site->subject.path_count, &number, error))
        return text_copy(site->subject.paths[number - 1]);
    error_set(error, "there is no recording '%s'", id ?: "");
    error_remedy(error, "choose another source; /api/sources lists them");
    error->code = ENOENT;
    return NULL;
}

struct web_source {
    const struct api_context *site;
    const char *id;      /* NULL for the main one */
    struct store *store; /* if it is one */
};

static bool read_source(const void *context, struct profile *profile, struct error *error)
{
    const struct web_source *source = context;
    const struct api_context *site = source->site;

    if (source->store)
        return store_query(source->store, profile, error);
    if (!source->id)
        return profile_read_recordings(profile, site->subject.paths, site->subject.path_count,
                                       error);

    AUTO_FREE char *path = path_of(site, source->id, error);

    return path && profile_read_recordings(profile, (const char *[]){path}, 1, error);
}

/* Applies `latest`, and finds how long a time is left to read. */
static bool fit_to_store(struct store *store, struct query_string *query, int64_t *length,
                         struct error *error)
{
    AUTO(store_guests) struct store_guests guests = {0};
    struct profile_filter *filter = &query->filter;
    int64_t start = INT64_MAX, end = 0;

    if (!store_list_guests(store, &guests, error))
        return false;
    ARRAY_EACH (guest, &guests.list) {
        if (filter_matches(&filter->guests, guest->name)) {
            start = MIN(start, guest->start);
            end = MAX(end, guest->end);
        }
    }
    end = MIN(end, filter->until ?: end);
    if (query->latest)
        filter->since = MAX(filter->since, end - query->latest);
    *length = MAX(end - MAX(start, filter->since), 0);
    return true;
}

/* A finished profile, which the query keeps. */
static struct profile *load(const struct api_context *site, struct query_string *query,
                            struct needs needs, struct error *error)
{
    const struct web_subject *subject = &site->subject;
    AUTO(store) struct store *store = NULL;
    int64_t length = 0;

    if (!filter_resolve(&query->filter, clock_wall(), error))
        return NULL;
    if (subject->store && !query->source &&
        (!(store = store_open(subject->store, STORE_READ, error)) ||
         !fit_to_store(store, query, &length, error)))
        return NULL;
    if (!needs.is_summary &&
        !(query->debug_search = debug_search_new(&subject->debug_folders, NULL, error)))
        return NULL;
    if (needs.has_timeline)
        needs.time_step = store ? page_round_step(length / STORE_STEPS) : TIME_STEP_EXACT;

    struct profile *profile = query->profile = profile_new(&query->filter, needs.time_step);
    struct web_source source = {site, query->source, store};

    profile->pools_stacks = needs.is_summary || needs.pools_stacks;
    profile->keeps_labels = needs.has_labels;
    profile->debug_search = query->debug_search;
    profile->detail = needs.detail;
    if (!read_source(&source, profile, error))
        return NULL;
    profile_finish(profile);
    if (needs.has_findings)
        findings_attribute(profile, read_source, &source);
    return profile;
}

struct profile *load_summary(const struct api_context *site, struct query_string *query,
                             struct error *error)
{
    return load(site, query, (struct needs){.is_summary = true}, error);
}

bool answer_summary(const struct api_context *site, struct query_string *query,
                    struct answer *answer, struct error *error)
{
    struct profile *profile =
        load(site, query, (struct needs){.is_summary = true, .has_findings = true}, error);

    if (profile)
        page_write_summary(profile, answer->out);
    return profile;
}

bool answer_profile(const struct api_context *site, struct query_string *query,
                    struct answer *answer, struct error *error)
{
    struct profile *profile =
        load(site, query, (struct needs){.has_timeline = true, .has_findings = true}, error);

    if (profile)
        page_write_profile(profile, answer->out);
    return profile;
}

bool answer_report(const struct api_context *site, struct query_string *query,
                   struct answer *answer, struct error *error)
{
    const struct format *format = format_find(query->format ?: "json", error);
    struct view view = {
        .off_cpu = query->off_cpu, .row_limit = query->row_limit, .width = SIZE_MAX};

    if (!format || !key_parse(query->by, &view.key, error))
        return false;

    struct needs needs = {.time_step = format->time_step,
                          .has_timeline = format->write == write_html,
                          .pools_stacks = key_allows_pooling(&view.key),
                          .has_findings = format->has_header,
                          .has_labels = format->has_rows && view.key.fields & LABEL_FIELDS,
                          .detail = view.key.fields & FIELD_LINE ? DETAIL_INLINED : format->detail};

    if (!(view.profile = load(site, query, needs, error)))
        return false;
    if (format->write != write_json)
        answer->type = "application/octet-stream";
    format->write(&view, answer->out);
    return true;
}

bool answer_recording(const struct api_context *site, struct query_string *query,
                      struct answer *answer, struct error *error)
{
    AUTO_FREE char *path = path_of(site, query->source, error);
    AUTO(buffer) struct buffer bytes = {0};

    if (!path)
        return false;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || !file_read_all(fd, 2 * ORDER_SIZE_LIMIT, &bytes))
        return error_system(error, errno, "cannot read %s", path);
    answer->type = "application/octet-stream";
    fwrite(bytes.bytes, 1, bytes.size, answer->out);
    return true;
}
