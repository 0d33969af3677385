/* All that a collector does through libvirt: one thread follows channels, another measures. */
#pragma once

#include "host/collector/collector.h"

struct attendant;

/* Fails if libvirt cannot be used now; later it may come and go. The texts must last. */
struct attendant *attendant_new(const char *uri, const char *host, struct collector *collector,
                                struct error *error);
/* The collector is not used after this, even if libvirtd hangs. */
void attendant_free(struct attendant *attendant);
DEFINE_AUTO(attendant)
