/*
 * One ring for each online CPU, read as one stream in order of time. Each ring belongs to an idle
 * event on the calling thread, so it outlives every target and any event can be pointed at it.
 */
#pragma once

#include "agent/perf/perf_record.h"
#include "agent/perf/ring_size.h"
#include "probe/event/perf_syscall.h"

struct ring_set;

/* For events with these attributes. The rings are smaller than `size` if locked memory is short. */
struct ring_set *ring_set_new(const struct perf_event_attr *attr, struct ring_size size,
                              struct error *error);
void ring_set_free(struct ring_set *set);

const cpu_list *ring_set_cpus(const struct ring_set *set);
size_t ring_set_ring_size(const struct ring_set *set);
/* Readable when a ring has reached its watermark. */
int ring_set_fd(const struct ring_set *set);
/* Has an event write to the ring of its CPU, given as a place in ring_set_cpus(). Sets errno. */
bool ring_set_connect(const struct ring_set *set, size_t place, int event);

int64_t ring_set_last_full(const struct ring_set *set, size_t place);

/* Returns whether to go on. */
typedef bool record_taker(void *context, size_t place, const struct perf_record *record);

/*
 * Takes the records up to `time`, which must be in the past. No slack is needed: if one record
 * depends on another, as a sample does on a mapping, the other was written before it was timed.
 */
void ring_set_drain(struct ring_set *set, int64_t time, record_taker *take, void *context);

/* An unattended set may not be used, and a thread of its own keeps room in the rings. */
void ring_set_unattended(struct ring_set *set, bool is_unattended);
