/* Where a report goes. A file is replaced only by a complete report. */
#pragma once

#include "common/error.h"
#include "common/memory.h"

#include <stdio.h>

struct output;

/* NULL and "-" are standard output. Only an earlier report is ever lost. */
struct output *output_new(const char *path, struct error *error);
/* Unless it was committed, this leaves the path as it was. */
void output_free(struct output *output);
DEFINE_AUTO(output)

FILE *output_stream(const struct output *output);
/* A reader that has seen enough, such as head, is no failure. */
bool output_commit(struct output *output, struct error *error);

/* Fails if `path` is the file that `input` names, under any name. Either may be "-". */
bool output_check_apart(const char *path, const char *input, struct error *error);
