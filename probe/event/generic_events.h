/* The names that perf gives to the kernel's generic events. */
#pragma once

#include "probe/event/event.h"

typedef void event_name_visitor(void *context, const char *name);

/* A generic event by its name or alias, and by its type and config. False if there is none. */
bool generic_events_find(const char *name, struct event *event);
bool generic_events_identify(const struct perf_event_attr *attr, struct event *event);

/* Appends each event once, under its usual name. */
void generic_events_list(event_list *events);
/* Visits every name and alias. */
void generic_events_visit(event_name_visitor *visit, void *context);
