/* The report for people: a header, then one table, or one for each process. */
#pragma once

#include "report/analysis/view.h"

#include <stdio.h>

void write_text(const struct view *view, FILE *out);
