/* Finds a listing's source, checks that it still fits the samples, and adds the function's lines.
 */
#pragma once

#include "report/annotate/annotation.h"

/*
 * "total" for "shop::Cart<int>::total(int) const". NULL if the compiler made the name up. The
 * caller frees it.
 */
char *function_own_name(const char *function);

/* The listing comes with its sampled lines, in order. What goes wrong is among its warnings. */
void listing_add_source(struct function_listing *listing, struct profile *profile,
                        const struct annotate_request *request);
