/* A model as text, for the screen and for a pipe alike. All that comes from guests is escaped. */
#pragma once

#include "common/cli/table.h"
#include "host/top/model.h"

/* What is being watched, and how. */
void pane_title(const struct top_model *model, const char *source, const struct text_page *page);
/* The most severe few findings; below the list of guests, only those of the guest that is shown. */
void pane_findings(const struct top_model *model, const struct text_page *page);

/* These two are tables: a line of titles, and then one line for each row. */
void pane_entries(const struct top_model *model, const struct text_page *page);
/* An entry's functions or, if it has no samples, its neighbours. Nothing if it has neither. */
void pane_details(const struct top_model *model, const struct top_entry *entry, size_t limit,
                  const struct text_page *page);
