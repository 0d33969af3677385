/* The processes, for a host to choose from. Command lines, which hold secrets, stay here. */
#pragma once

#include "common/array.h"
#include "proto/control.pb-c.h"

/* Starts as all zeros. A local one can be declared AUTO(process list). */
struct process_list {
    ARRAY(Virtprof__Process *) processes; /* busiest first */
};

/* Watches them for a fraction of a second. */
void process_list_take(struct process_list *process_list);
void process_list_release(struct process_list *process_list);
#define process_list_auto process_list_release
