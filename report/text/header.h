/* The top of a text report. */
#pragma once

#include "common/cli/table.h"
#include "report/analysis/overview.h"

void header_print(const struct text_page *page, const struct view *view,
                  const struct overview *overview);
