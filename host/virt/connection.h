/* Connections to libvirt, and its errors in this program's voice. */
#pragma once

#include "common/background_call.h"
#include "common/error.h"
#include "common/memory.h"

#include <libvirt/libvirt.h>

enum virt_access {
    VIRT_READ,
    VIRT_WRITE, /* also needed to open a channel */
};

/* `given` if it is not NULL, else $LIBVIRT_DEFAULT_URI, else qemu:///system. */
const char *virt_uri(const char *given);
/* False if the URI names a server, of which this machine's /proc and /sys say nothing. */
bool virt_uri_is_local(const char *uri);

virConnectPtr virt_connect(const char *uri, enum virt_access access, struct error *error);
/* libvirt's calls have no timeout, so they are made in the background, and waited for with this. */
struct wait virt_wait_begin(const char *uri);
bool virt_wait_fail(const struct wait *wait, struct error *error);
/* Like error_set(), with ": " and libvirt's last error on this thread appended. */
bool virt_fail(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

struct domain_list {
    virDomainPtr *items;
    size_t count;
};

/* `flags` are those of virConnectListAllDomains(). The list is in order of name. */
bool domain_list_read(virConnectPtr connection, unsigned flags, struct domain_list *list,
                      struct error *error);
void domain_list_release(struct domain_list *list);

/* For AUTO(). */
#define domain_list_auto domain_list_release
void virt_connection_auto(virConnectPtr *holder);
void virt_domain_auto(virDomainPtr *holder);
