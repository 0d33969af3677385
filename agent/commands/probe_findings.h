/* All that `probe` has found out, and the two ways of printing it. */
#pragma once

#include "agent/symbol_check.h"
#include "probe/advice.h"
#include "probe/attach_check.h"
#include "probe/event/event.h"

#include <stdio.h>

struct process_findings {
    struct attach_check check;
    struct symbol_check symbols;
};

struct findings {
    struct probe_result result;
    struct remedies remedies;
    const char *why_no_capture; /* as in struct runtime_host, for the perf samplers */
    ARRAY(struct process_findings) processes;
    bool has_events; /* they were asked for */
    event_list events;
};

/* Why auto could not profile a process. */
const struct error *findings_blocker(const struct findings *findings,
                                     const struct attach_check *check);

/* Lines longer than `width` are wrapped, except those that are meant to be pasted. */
void findings_print_text(const struct findings *findings, size_t width, FILE *out);
void findings_print_json(const struct findings *findings, FILE *out);
