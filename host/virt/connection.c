#include "host/virt/connection.h"

#include "common/array.h"
#include "common/text.h"

#include <libvirt/virterror.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Part of libvirt's message, and what to do about it. The first that fits is given. */
static const struct {
    const char *symptom, *remedy;
} remedies[] = {
    {"Permission denied", "run as a member of the group libvirt, or as root"},
    {"authentication", "run as a member of the group libvirt, or as root"},
    {"Failed to connect socket", "start libvirtd, or virtqemud where libvirt is modular"},
    {"", "check the URI; a KVM host's own is qemu:///system"},
};

const char *virt_uri(const char *given)
{
    const char *usual = getenv("LIBVIRT_DEFAULT_URI");

    if (given)
        return given;
    return usual && *usual ? usual : "qemu:///system";
}

bool virt_uri_is_local(const char *uri)
{
    const char *slashes = strstr(uri, "://");

    return slashes && text_starts_with(slashes, ":///");
}

static void say_nothing(UNUSED void *context, UNUSED virErrorPtr failure)
{
}

static void silence_libvirt(void)
{
    virInitialize();
    virSetErrorFunc(NULL, say_nothing);
}

bool virt_fail(struct error *error, const char *format, ...)
{
    char attempt[sizeof(error->message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(attempt, sizeof(attempt), format, arguments);
    va_end(arguments);
    return error_set(error, "%s: %s", attempt, virGetLastErrorMessage());
}

virConnectPtr virt_connect(const char *uri, enum virt_access access, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, silence_libvirt);

    virConnectPtr connection =
        access == VIRT_READ ? virConnectOpenReadOnly(uri) : virConnectOpen(uri);

    if (connection)
        return connection;
    virt_fail(error, "cannot connect to libvirt at %s", uri);
    TABLE_EACH (row, remedies)
        if (!*error->remedy && strstr(error->message, row->symptom))
            error_remedy(error, "%s", row->remedy);
    return NULL;
}

struct wait virt_wait_begin(const char *uri)
{
    return wait_begin(30 * SECOND, "libvirt at %s", uri);
}

bool virt_wait_fail(const struct wait *wait, struct error *error)
{
    wait_fail(wait, error);
    return error_remedy(error,
                        "see whether 'virsh list' answers; a QEMU that hangs can hold it up");
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(virDomainGetName(*(const virDomainPtr *)one),
                      virDomainGetName(*(const virDomainPtr *)other));
}

bool domain_list_read(virConnectPtr connection, unsigned flags, struct domain_list *list,
                      struct error *error)
{
    int count = virConnectListAllDomains(connection, &list->items, flags);

    if (count < 0)
        return virt_fail(error, "cannot list libvirt's domains");
    list->count = count;
    array_sort(list->items, list->count, sizeof(virDomainPtr), compare_names);
    return true;
}

void domain_list_release(struct domain_list *list)
{
    ARRAY_EACH (domain, list)
        virDomainFree(*domain);
    free(list->items);
    *list = (struct domain_list){0};
}

void virt_connection_auto(virConnectPtr *holder)
{
    if (*holder)
        virConnectClose(TAKE(*holder));
}

void virt_domain_auto(virDomainPtr *holder)
{
    if (*holder)
        virDomainFree(TAKE(*holder));
}
