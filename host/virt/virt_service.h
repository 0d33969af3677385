/* All that a collector does through libvirt: threads follow channels, measure and profile. */
#pragma once

#include "host/collector/collector.h"
#include "host/virt/domain_profiler.h"

struct virt_service;

/* Fails if libvirt cannot be used now; later it may come and go. Its arguments must last. */
struct virt_service *virt_service_new(const char *uri, const char *host,
                                      const struct domain_profiling *profiling,
                                      struct collector *collector, struct error *error);
/* The collector is not used after this, even if libvirtd hangs. */
void virt_service_free(struct virt_service *service);
DEFINE_AUTO(virt_service)
