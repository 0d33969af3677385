/* Stacks from ClickHouse into a profile: want them all, fetch them at once, then number each. */
#pragma once

#include "host/clickhouse/clickhouse_store.h"
#include "report/profile/profile.h"

struct stack_set;

struct stack_set *stack_set_new(struct profile *profile);
void stack_set_free(struct stack_set *set);

/* Returns the stack's place in the set. */
uint32_t stack_set_want(struct stack_set *set, struct content_key key);
struct content_key stack_set_key(const struct stack_set *set, uint32_t place);
void stack_set_fetch(struct stack_set *set, struct http_client *client, struct day_range days);
/* The profile's number for it. Where the store has lost frames, it is cut short, with a note. */
uint32_t stack_set_number(struct stack_set *set, uint32_t place);
