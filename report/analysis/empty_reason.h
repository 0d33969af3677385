/* Silence is not idleness, and neither is a mistyped filter. */
#pragma once

#include "report/analysis/view.h"

/* Why a view has no samples, to follow "no samples: ". The caller owns the text. */
char *empty_reason_explain(const struct view *view);
