/*
 * Measures every running domain from outside. libvirt says which there are. Their threads are
 * found in /proc, where a hung QEMU holds nothing up and neighbours show; a domain whose threads
 * cannot be seen, as on another machine, gets libvirt's own figures and no neighbours.
 */
#pragma once

#include "common/clock.h"
#include "common/error.h"
#include "common/memory.h"
#include "host/virt/steal_account.h"

/* How often to look: often enough to see where threads move, and most that live briefly. */
#define VCPU_MONITOR_PERIOD SECOND

struct vcpu_monitor;

/* Takes the first look. `uri` must outlive the vCPU monitor. */
struct vcpu_monitor *vcpu_monitor_new(const char *uri, struct error *error);
void vcpu_monitor_free(struct vcpu_monitor *monitor);
DEFINE_AUTO(vcpu_monitor)

/* While libvirt is away this fails, but goes on measuring the domains that it knows. */
bool vcpu_monitor_poll(struct vcpu_monitor *monitor, struct error *error);

/*
 * Gives one batch for each domain, of the polls since this was last called. That of a domain which
 * could not be measured has no host_clocks. The batches of one call have the same number.
 */
void vcpu_monitor_read(struct vcpu_monitor *monitor, batch_taker *take, void *context);

/* The PID of the QEMU that runs that domain, or 0. Any thread may ask. */
pid_t vcpu_monitor_find_qemu(struct vcpu_monitor *monitor, const char *domain);
