#include "host/top/source.h"

#include "host/top/recent_batches.h"
#include "host/virt/vcpu_monitor.h"

struct libvirt_source {
    struct source source;
    struct meter *meter;
    struct window *window;
};

static void keep_batch(void *window, const Virtprof__Batch *batch)
{
    struct error error;

    window_add(window, batch, &error); /* only a domain's name of 4 KiB could fail it */
}

static struct profile *read_libvirt(struct source *source, struct error *error)
{
    struct libvirt_source *self = (struct libvirt_source *)source;
    bool has_answered = meter_look(self->meter, error);

    meter_read(self->meter, keep_batch, self->window);
    return has_answered ? window_profile(self->window) : NULL;
}

static void free_libvirt(struct source *source)
{
    struct libvirt_source *self = (struct libvirt_source *)source;

    meter_free(self->meter);
    window_free(self->window);
    free(self);
}

struct source *libvirt_source_new(const char *uri, int64_t length, struct error *error)
{
    struct meter *meter = meter_new(uri, error);

    if (!meter)
        return NULL;

    struct libvirt_source *self = NEW(struct libvirt_source);

    *self = (struct libvirt_source){
        .source.title = uri,
        .source.nothing = "No domain is running.",
        .source.start = {.level = LEVEL_GUESTS, .order = ORDER_LOST},
        .source.read = read_libvirt,
        .source.free = free_libvirt,
        .meter = meter,
        .window = window_new(length),
    };
    return &self->source;
}
