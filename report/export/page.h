/* The web page: one document, made of the files in report/page, that loads nothing else. */
#pragma once

#include "report/analysis/view.h"

/* The Content-Security-Policy that lets the document's own script and style run, and no other. */
char *page_policy(bool is_served);

/* The page with no profile in it, which asks its server. See also write_html(). */
void page_write_served(FILE *out);

/* The JSON that the page is fed: see docs/reference/api.md. Both take a finished profile. */
void page_write_summary(struct profile *profile, FILE *out);
void page_write_profile(struct profile *profile, FILE *out);

/* The JSON that tells the page the rules of `report`, and a view's key in it and in a profile's. */
void page_write_rules(FILE *out);
const char *page_view_key(const struct view *view);

/* The shortest round length of time that is at least `least`. Each is whole milliseconds. */
int64_t page_round_step(int64_t least);
