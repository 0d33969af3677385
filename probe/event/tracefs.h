/* The kernel's tracepoints, which tracefs lists. */
#pragma once

#include "probe/event/event.h"

/*
 * A descriptor of its root, or -1. Where it is not mounted, this makes a mount that belongs to the
 * descriptor alone, so the machine stays as it was.
 */
int tracefs_open(struct error *error);
/* A file of one tracepoint, such as "format". The caller frees it. NULL sets errno. */
char *tracefs_read(int tracefs, const char *subsystem, const char *tracepoint, const char *file);

/* Appends those whose SUBSYSTEM:NAME fits a shell pattern, in order of name. */
bool tracefs_find(const char *pattern, event_list *found, struct error *error);
/* Visits none where tracefs cannot be read. */
void tracefs_visit(void (*visit)(void *context, const char *name), void *context);
