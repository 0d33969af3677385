/* The events of this CPU model, from libpfm4. It is initialised at first use, which has a cost. */
#pragma once

#include "probe/event/generic_events.h"

/* Fills in the attributes that select an event. The error is libpfm4's reason alone. */
bool libpfm_encode(const char *name, struct perf_event_attr *attr, struct error *error);
/* Visits each event of the core's PMUs, alone and as EVENT.MASK with each of its unit masks. */
void libpfm_visit(event_name_visitor *visit, void *context);
