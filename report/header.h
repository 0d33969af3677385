/* The top of a text report. */
#pragma once

#include "report/layout.h"
#include "report/overview.h"

void header_print(const struct page *page, const struct view *view,
                  const struct overview *overview);
