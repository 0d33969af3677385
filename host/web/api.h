/* The answers to requests, which know nothing of HTTP. They block, so each has a thread or a
 * process. */
#pragma once

#include "host/web/query_string.h"
#include "host/web/recordings.h"
#include "host/web/web.h"
#include "report/profile/profile.h"

struct api_context {
    struct web_subject subject;
    struct web_recordings
        *recordings; /* NULL if there can be no collector, and in a query's process */
    /* There: the files of the source and of the base, if the page ordered them. */
    const char *recording, *base_recording;
};

struct answer {
    FILE *out;
    const char *type; /* JSON, unless this is changed */
};

/* A failure's `is_usage` and `code` choose the status. */
typedef bool answerer(const struct api_context *site, struct query_string *query,
                      struct answer *answer, struct error *error);

/* sources.c */
answerer answer_sources, answer_summary, answer_profile, answer_pair, answer_report,
    answer_recording;
/* fleet.c */
answerer answer_fleet, answer_processes, answer_record, answer_finish;
/* metrics.c */
answerer answer_metrics;

/* A finished profile for questions about guests, not stacks. The query keeps it. */
struct profile *load_summary(const struct api_context *site, struct query_string *query,
                             struct error *error);
/* Takes the value, and returns true. */
bool answer_json(struct answer *answer, json_t *value);
/* Leaves `*status` NULL, and succeeds, if no collector runs. */
bool ask_status(const struct api_context *site, Virtprof__Reply **status, struct error *error);
