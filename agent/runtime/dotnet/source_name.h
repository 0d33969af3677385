/* A method's name as C# has it, from the names that the compiler gave it and its types. */
#pragma once

#include "agent/runtime/dotnet/metadata.h"

/* Such as "Shop.Cart<T>.Total.<lambda>". False if the metadata lacks a part of it. */
bool source_name_of_method(struct metadata *metadata, uint32_t row, struct buffer *name);
/* Appends a method's or a state machine's own name, with what the compiler has added undone. */
void source_name_append_member(struct buffer *name, const char *given);
