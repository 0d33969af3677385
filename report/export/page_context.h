/* The parts of the page's data that are not samples. docs/reference/api.md describes them. */
#pragma once

#include "common/intern.h"
#include "report/profile/profile.h"

#include <jansson.h>

/* The profile's source, filters and runs. */
json_t *page_context(const struct profile *profile);

/* What threads can be grouped by. A local one can be declared AUTO(page_labels). */
struct page_labels {
    json_t *sets; /* an array, which the caller makes */
    struct intern numbers;
};

/* Returns the place of the thread's set. */
uint32_t page_labels_add(struct page_labels *labels, struct profile *profile,
                         const struct profile_thread *thread);
void page_labels_release(struct page_labels *labels);
#define page_labels_auto page_labels_release
