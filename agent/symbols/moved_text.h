/*
 * To get huge pages, programs and post-link optimizers copy their code to anonymous memory, or to a
 * file on hugetlbfs, at the very address where it was. It is still that program's code.
 */
#pragma once

#include "agent/symbols/module_internal.h"

struct moved_text {
    struct range range;
    struct module *module; /* a reference, which the caller takes */
    uint64_t bias;         /* taken from an address, it gives the file's */
};

typedef ARRAY(struct moved_text) moved_text_list;

/* Whether a mapping of this module could be such a copy. `module` is NULL for anonymous memory. */
bool moved_text_may_be_in(const struct module *module);
/* Of the process as it is now, the parts of `copies` that hold some file's code. */
void moved_text_find(struct module_cache *cache, struct process_view *process,
                     const struct range *copies, size_t count, moved_text_list *found);
