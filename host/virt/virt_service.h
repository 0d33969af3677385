/* All that a collector does through libvirt: one thread follows channels, another measures. */
#pragma once

#include "host/collector/collector.h"

struct virt_service;

/* Fails if libvirt cannot be used now; later it may come and go. The texts must last. */
struct virt_service *virt_service_new(const char *uri, const char *host,
                                      struct collector *collector, struct error *error);
/* The collector is not used after this, even if libvirtd hangs. */
void virt_service_free(struct virt_service *service);
DEFINE_AUTO(virt_service)
