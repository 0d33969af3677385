/* A listing's instructions, from objdump or the program that $OBJDUMP names. */
#pragma once

#include "report/annotate/annotation.h"

/* The listing comes with its sampled addresses, in order. What goes wrong is among its warnings. */
void listing_disassemble(struct function_listing *listing, struct profile *profile,
                         source_fetcher *fetch);
