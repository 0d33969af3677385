#include "host/top/source.h"

#include "host/top/recent_batches.h"
#include "host/virt/vcpu_monitor.h"

struct libvirt_source {
    struct top_source source;
    struct vcpu_monitor *monitor;
    struct recent_batches *window;
};

static void keep_batch(void *window, const Virtprof__Batch *batch)
{
    struct error error;

    recent_batches_add(window, batch, &error); /* only a domain's name of 4 KiB could fail it */
}

static struct profile *read_libvirt(struct top_source *source, struct error *error)
{
    struct libvirt_source *self = (struct libvirt_source *)source;
    bool has_answered = vcpu_monitor_poll(self->monitor, error);

    vcpu_monitor_read(self->monitor, keep_batch, self->window);
    return has_answered ? recent_batches_profile(self->window, NULL, false) : NULL;
}

static void free_libvirt(struct top_source *source)
{
    struct libvirt_source *self = (struct libvirt_source *)source;

    vcpu_monitor_free(self->monitor);
    recent_batches_free(self->window);
    free(self);
}

struct top_source *libvirt_source_new(const char *uri, int64_t length, struct error *error)
{
    struct vcpu_monitor *monitor = vcpu_monitor_new(uri, error);

    if (!monitor)
        return NULL;

    struct libvirt_source *self = NEW(struct libvirt_source);

    *self = (struct libvirt_source){
        .source.title = uri,
        .source.nothing = "No domain is running.",
        .source.start = {.level = LEVEL_GUESTS, .order = ORDER_LOST},
        .source.read = read_libvirt,
        .source.free = free_libvirt,
        .monitor = monitor,
        .window = recent_batches_new(length),
    };
    return &self->source;
}
