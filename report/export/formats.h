/* The formats that can show a view. A new one is a row in formats.c, and a format_NAME.c. */
#pragma once

#include "report/analysis/view.h"

#include <stdio.h>

/* A failure to write is left in `out`, for whoever closes it. */
typedef void format_writer(const struct view *view, FILE *out);

struct format {
    const char *name;
    format_writer *write;
    int64_t time_step; /* that the profile must be loaded with */
    bool has_rows;     /* so a key, a shape and a limit apply */
    bool has_header;   /* so losses and notes are in it */
    bool compares;     /* it can show a base */
    bool is_binary;
    enum detail detail; /* the least that it takes from debug files */
    /* For the profile's `keeps_labels`, `keeps_batches`, and all its other such fields. */
    bool needs_labels, needs_batches, needs_all;
};

format_writer write_json, write_csv, write_folded, write_pprof, write_otlp, write_perf_script,
    write_svg, write_html, write_vprof;

/* Unless a format is named, names the one that the extension of `path` asks for, if any. */
bool format_choose(const char **name, const char *path, struct error *error);
/* NULL is the default, text. */
const struct format *format_find(const char *name, struct error *error);

/* Fits the view to where it goes, warns of what the format would hide, and writes it. */
bool view_show(struct view *view, const struct format *format, const char *path,
               struct error *error);
