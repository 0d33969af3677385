/* Every request reads its source anew, so a store or a recording may still be growing. */
#include "common/clock.h"
#include "common/file.h"
#include "common/parse.h"
#include "common/text.h"
#include "host/store/store.h"
#include "host/web/api.h"
#include "report/analysis/function_match.h"
#include "report/export/page.h"
#include "report/export/records.h"
#include "report/profile/recording_loader.h"
#include "report/request/report.h"
#include "report/symbolize/debug_search.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A store has most of its stacks in most steps, so each step adds much to the answer. */
#define STORE_STEPS 240

struct needs {
    bool has_timeline; /* otherwise it is a summary, with no stacks to speak of */
    bool has_findings, has_labels;
    bool has_only_totals;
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
    return subject->store || subject->file_count > 1;
}

bool answer_sources(const struct api_context *site, UNUSED struct query_string *query,
                    struct answer *answer, UNUSED struct error *error)
{
    const struct web_subject *subject = &site->subject;
    const char *whole =
        subject->file_count == 1 ? recording_source_name(subject->files) : "All recordings";
    json_t *sources = json_array();

    json_array_append_new(sources, subject->store ? source_json("", "Store", "store")
                                                  : source_json("", whole, "recording"));
    for (size_t i = 0; i < subject->file_count && has_numbered_files(subject); i++) {
        AUTO_FREE char *id = text_format("%zu", i + 1);

        json_array_append_new(
            sources, source_json(id, recording_source_name(&subject->files[i]), "recording"));
    }
    if (site->recordings)
        web_recordings_list(site->recordings, sources);
    return answer_json(answer, json_pack("{so}", "sources", sources));
}

/* The file behind a source other than the main one. `ordered` is its path, if the page ordered it.
 */
static bool find_file(const struct api_context *site, const char *id, const char *ordered,
                      struct recording_source *file, struct error *error)
{
    uint64_t number;

    *file = (struct recording_source){.path = ordered};
    if (ordered)
        return true;
    if (id && parse_number(id, 1, site->subject.file_count, &number, error)) {
        *file = site->subject.files[number - 1];
        return true;
    }
    error_set(error, "there is no recording '%s'", id ?: "");
    error_remedy(error, "choose another source; /api/sources lists them");
    error->code = ENOENT;
    return false;
}

struct web_source {
    const struct api_context *site;
    const char *id;      /* NULL for the main one */
    const char *path;    /* if the page ordered it */
    struct store *store; /* if it is one */
};

static void web_source_auto(struct web_source *source)
{
    store_free(source->store);
}

static bool open_source(struct web_source *source, struct error *error)
{
    const char *location = source->id ? NULL : source->site->subject.store;

    return !location || (source->store = store_open(location, STORE_READ, error));
}

static bool read_source(const void *context, struct profile *profile, struct error *error)
{
    const struct web_source *source = context;
    const struct api_context *site = source->site;

    if (source->store)
        return store_query(source->store, profile, error);
    if (!source->id)
        return profile_read_recordings(profile, site->subject.files, site->subject.file_count,
                                       error);

    struct recording_source file;

    return find_file(site, source->id, source->path, &file, error) &&
           profile_read_recordings(profile, &file, 1, error);
}

/* Applies `latest`, and finds how long a time is left to read. */
static bool fit_to_store(struct store *store, struct profile_filter *filter, int64_t latest,
                         int64_t *length, struct error *error)
{
    AUTO(store_guests) struct store_guests guests = {0};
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
    if (latest)
        filter->since = MAX(filter->since, end - latest);
    *length = MAX(end - MAX(start, filter->since), 0);
    return true;
}

/* Opens it, and gives the step that a timeline of it would need. */
static bool prepare_source(struct web_source *source, struct query_string *query,
                           int64_t *time_step, struct error *error)
{
    int64_t length = 0;

    if (!open_source(source, error) ||
        (source->store &&
         !fit_to_store(source->store, &query->report.filter, query->latest, &length, error)))
        return false;
    *time_step = source->store ? page_round_step(length / STORE_STEPS) : TIME_STEP_EXACT;
    return true;
}

/* A finished profile, which the query keeps. */
static struct profile *load(const struct api_context *site, struct query_string *query,
                            struct needs needs, struct error *error)
{
    AUTO(web_source) struct web_source source = {site, query->source, site->recording, NULL};
    int64_t time_step, now = clock_wall();

    if (!filter_resolve(&query->report.filter, now, error) ||
        !prepare_source(&source, query, &time_step, error) ||
        !report_place_range(&query->report.filter,
                            (struct report_source){read_source, &source, true}, now, error) ||
        (needs.has_timeline &&
         !(query->debug_search = debug_search_new(&site->subject.debug_folders, NULL, error))))
        return NULL;

    struct profile *profile = query->profile =
        profile_new(&query->report.filter, needs.has_timeline ? time_step : TIME_STEP_NONE);

    profile->keeps_attributes = query->report.filter.wants_exits;
    profile->pools_stacks = !needs.has_timeline && !profile->keeps_attributes;
    profile->skips_stacks = needs.has_only_totals;
    profile->keeps_labels = needs.has_labels || needs.has_timeline || profile->keeps_attributes;
    profile->keeps_runs = needs.has_timeline;
    profile->debug_search = query->debug_search;
    profile->adds_inlined = !query->report.refuses_inlined;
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
    return load(site, query, (struct needs){.has_labels = true, .has_only_totals = true}, error);
}

bool answer_summary(const struct api_context *site, struct query_string *query,
                    struct answer *answer, struct error *error)
{
    struct profile *profile = load(site, query, (struct needs){.has_findings = true}, error);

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

/* A base is a source of this server's, by its id, or "main" for the one whose id is empty. */
static const char *base_id(const char *id)
{
    return id && !text_equal(id, "main") ? id : NULL;
}

/* Without a base, the one profile is both sides. */
bool answer_pair(const struct api_context *site, struct query_string *query, struct answer *answer,
                 struct error *error)
{
    struct needs needs = {.has_timeline = true, .has_findings = true};
    struct api_context base_site = {site->subject, .recording = site->base_recording};
    AUTO(query_string)
    struct query_string base = {.report.filter = query->report.base_filter,
                                .source = base_id(query->base_source),
                                .latest = query->base_latest};

    query->report.base_filter = (struct profile_filter){0};
    query->report.refuses_inlined = base.report.refuses_inlined = true; /* as report_load() does */
    if (!load(site, query, needs, error))
        return false;
    if (query->report.has_whole_base && !load(&base_site, &base, needs, error))
        return error_prefix(error, "for the base");
    function_match(base.profile ?: query->profile, query->profile);
    fputs("{\"current\":", answer->out);
    page_write_profile(query->profile, answer->out);
    if (base.profile) {
        fputs(",\"base\":", answer->out);
        page_write_profile(base.profile, answer->out);
    }
    putc('}', answer->out);
    return true;
}

static bool open_base(struct web_source *base, struct query_string *query, struct error *error)
{
    struct report_options *options = &query->report;
    int64_t length;

    if (options->bases.count + options->has_whole_base + options->has_previous_base > 1)
        return error_usage(error, "base: give one source; /api/sources lists them");
    if (!options->bases.count && !options->has_whole_base)
        return true;
    base->id = base_id(options->bases.count ? options->bases.items[0] : query->base_source);
    base->path = base->site->base_recording;
    return open_source(base, error) &&
           (!base->store || !query->base_latest ||
            (filter_resolve(&options->base_filter, clock_wall(), error) &&
             fit_to_store(base->store, &options->base_filter, query->base_latest, &length, error)));
}

/* Any guest can fill a store, and so choose the paths in it. */
static struct annotate_request annotate_request_for(const struct web_subject *subject,
                                                    const char *pattern)
{
    return (struct annotate_request){.pattern = pattern,
                                     .source_folders = subject->source_folders,
                                     .debug_folders = subject->debug_folders,
                                     .keeps_to_folders = subject->store != NULL};
}

bool answer_report(const struct api_context *site, struct query_string *query,
                   struct answer *answer, struct error *error)
{
    struct report_options *options = &query->report;
    AUTO(web_source) struct web_source source = {site, query->source, site->recording, NULL};
    AUTO(web_source) struct web_source base = {.site = site};
    AUTO(report) struct report report = {0};
    int64_t timeline_step;

    options->format = options->format ?: "json";
    if (options->annotate.pattern)
        options->annotate = annotate_request_for(&site->subject, options->annotate.pattern);
    if (!report_plan(&report, options, error) ||
        !prepare_source(&source, query, &timeline_step, error) || !open_base(&base, query, error) ||
        !(report.debug_search = debug_search_new(&site->subject.debug_folders, NULL, error)))
        return false;
    if (report.format->write == write_html)
        report.time_step = timeline_step;
    if (!report_load(&report, (struct report_source){read_source, &source, true},
                     (struct report_source){
                         read_source,
                         options->bases.count || options->has_whole_base ? &base : &source, true},
                     error))
        return false;
    if (report.format->write != write_json)
        answer->type = "application/octet-stream";
    report.format->write(&report.view, answer->out);
    return true;
}

bool answer_recording(const struct api_context *site, struct query_string *query,
                      struct answer *answer, struct error *error)
{
    AUTO(buffer) struct buffer bytes = {0};
    struct recording_source file;

    if (!find_file(site, query->source, site->recording, &file, error))
        return false;

    AUTO_CLOSE int fd = file.is_held ? -1 : open(file.path, O_RDONLY | O_CLOEXEC);

    if (file.is_held)
        buffer_append(&bytes, file.held.bytes, file.held.size);
    else if (fd < 0 || !file_read_all(fd, 2 * ORDER_SIZE_LIMIT, &bytes))
        return error_system(error, errno, "cannot read %s", file.path);
    answer->type = "application/octet-stream";
    fwrite(bytes.bytes, 1, bytes.size, answer->out);
    return true;
}
