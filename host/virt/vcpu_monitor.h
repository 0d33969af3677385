/*
 * Measures every running domain from outside. libvirt says which there are. Their threads are
 * found in /proc, where a hung QEMU holds nothing up and rivals show; a domain whose threads cannot
 * be seen, as on another machine, gets libvirt's own figures and no rivals.
 */
#pragma once

#include "common/clock.h"
#include "common/error.h"
#include "common/memory.h"
#include "proto/virtprof.pb-c.h"

/* How often to look: often enough to see where threads move, and most that live briefly. */
#define METER_PERIOD SECOND

struct meter;

/* Takes the first look. `uri` must outlive the meter. */
struct meter *meter_new(const char *uri, struct error *error);
void meter_free(struct meter *meter);
DEFINE_AUTO(meter)

/* While libvirt is away this fails, but goes on measuring the domains that it knows. */
bool meter_look(struct meter *meter, struct error *error);

/* The batch lasts until this returns. Its machine's hostname is the domain's name. */
typedef void meter_reader(void *context, const Virtprof__Batch *batch);

/*
 * Gives one batch for each domain, of the looks since this was last called. That of a domain which
 * could not be measured has no host_clocks. The batches of one call have the same number.
 */
void meter_read(struct meter *meter, meter_reader *take, void *context);
