/*
 * Carries bytes both ways between a domain's channel and a socket, on the thread of event_loop.h.
 *
 * Each proxy has a libvirt connection of its own. libvirtd stops reading a connection once five
 * messages wait for a guest, so on a shared one a guest that does not read would stop them all.
 */
#pragma once

#include "host/virt/connection.h"
#include "host/virt/event_loop.h"

struct channel_proxy;

/* The caller gets the socket's other end in `far_end`. Closing that ends the proxy. */
struct channel_proxy *channel_proxy_new(struct event_base *base, const char *uri,
                                        const uint8_t *uuid, int *far_end, struct error *error);
/* Not to be called from within one of libvirt's callbacks. */
void channel_proxy_free(struct channel_proxy *proxy);
DEFINE_AUTO(channel_proxy)

bool channel_proxy_has_ended(const struct channel_proxy *proxy);
/* Whether answers have had to be dropped, because the guest did not read them. */
bool channel_proxy_is_ignored(const struct channel_proxy *proxy);
