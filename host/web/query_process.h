/*
 * Each answer that reads samples is made in a process of its own, so that one which crashes or
 * takes too much memory ends nothing else. They are forked from a child that has no thread and no
 * open store: SQLite's locks do not survive a fork.
 */
#pragma once

#include "host/web/api.h"

struct query_processes;

/* Before the program opens a store or starts a thread. `subject` must last. */
struct query_processes *query_processes_new(const struct web_subject *subject, struct error *error);
void query_processes_free(struct query_processes *processes);
DEFINE_AUTO(query_processes)

struct query_job {
    answerer *answer;
    const struct option_group *parameters;
    int64_t patience; /* for what it waits on; computing may take ten minutes more */
};

/* From any thread. `recording` and `base` are the files of its sources, if the page ordered them.
 */
bool query_processes_answer(struct query_processes *processes, const struct query_job *job,
                            const char *query, const char *recording, const char *base,
                            struct answer *answer, struct error *error);
