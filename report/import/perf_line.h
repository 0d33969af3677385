/*
 * The lines that `perf script` prints. A sample is a heading, and with call graphs a line for each
 * frame, innermost first. Without them its one frame ends the heading.
 *
 *     nginx 812/813 [001] 5021.000417:     250000 cpu-clock:
 *             4011a0 parse+0x20 (/usr/sbin/nginx)
 *
 * Which fields there are depends on perf's version and on -F. Names have no quotes or escapes.
 */
#pragma once

#include "report/import/input.h"

#define PERF_RECORD_PREFIX "PERF_RECORD_"

/* What the line lacks is empty or 0. */
struct perf_heading {
    struct text_span command, event, rest;
    uint32_t pid, tid, cpu;
    uint64_t time, period;
    bool has_period;
};

struct perf_frame {
    uint64_t address;
    struct text_span symbol, path;
};

/* It has a time if `is_timed`, and otherwise none. */
bool perf_line_heading(struct text_span line, bool is_timed, struct perf_heading *heading);
bool perf_line_frame(struct text_span line, struct perf_frame *frame);
/* The part of a heading that is a frame; or empty. A tracepoint's own fields come before it. */
struct text_span perf_line_frame_in(const struct perf_heading *heading);
/* The line that `-F +srcline` adds after a frame. The file is empty if perf found none. */
bool perf_line_source(struct text_span line, struct text_span *file, uint32_t *number);
