/*
 * libvirt's events, served by libevent on one thread.
 *
 * libvirt's own loop will not do. It reads a connection whenever there is something to read, and
 * queues stream data without limit, so one guest could fill the collector's memory. This one lets
 * a connection be held back, and tells whether sending on it would block.
 */
#pragma once

#include "common/base.h"

#include <event2/event.h>

/* Call once, before any thread that uses libvirt is started. */
void virt_loop_install(void);
/*
 * Connections that the calling thread opens from now on are served by `base`. Those of other
 * threads get no events, and work as in a program without a loop.
 */
void virt_loop_enter(struct event_base *base);
/* Call once those connections are closed. */
void virt_loop_leave(void);

/* Names the socket of the connection that was opened last. A name outlasts its socket safely. */
int virt_loop_newest_socket(void);
/* While it is held, nothing is read from it, and so libvirtd stops reading from the guest. */
void virt_loop_hold(int socket, bool is_held);
bool virt_loop_can_send(int socket);
/* Makes every call on the connection fail at once, where it might have waited for libvirtd. */
void virt_loop_cut(int socket);
