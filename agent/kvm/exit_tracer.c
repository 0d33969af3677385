#include "agent/kvm/exit_tracer.h"

#include "agent/broker/client.h"
#include "agent/kvm/exit_layout.h"
#include "agent/kvm/exit_reason.h"
#include "agent/kvm/exit_tracer.skel.h"

#include <errno.h>

struct exit_tracer {
    struct exit_tracer_bpf *bpf;
    uint64_t losses_told;
};

static bool load(struct exit_tracer_bpf *bpf, const struct bpf_filter *filter,
                 const struct exit_layout *layout)
{
    bpf->rodata->settings = *filter_settings_of(filter);
    bpf->rodata->layout = *layout;
    for (struct exit_key key = {.isa = ISA_VMX}; key.isa <= ISA_ARM; key.isa++)
        for (key.reason = 0; key.reason < EXIT_REASON_LIMIT; key.reason++)
            bpf->rodata->only_interrupts[key.isa][key.reason] =
                exit_reason_of(&key).cause == CAUSE_INTERRUPT;
    bpf_program__set_autoload(bpf->progs.on_msr, layout->msr.size);
    bpf_program__set_autoload(bpf->progs.on_port, layout->port.size);
    bpf_program__set_autoload(bpf->progs.on_mmio, layout->mmio.size);
    bpf_program__set_autoload(bpf->progs.on_wait, layout->is_wfe.size);
    return filter_share_maps(filter, bpf->obj) && exit_tracer_bpf__load(bpf) == 0 &&
           broker_share_map(MAP_EXIT_SUMS, bpf_map__fd(bpf->maps.sums)) &&
           exit_tracer_bpf__attach(bpf) == 0;
}

struct exit_tracer *exit_tracer_new(const struct bpf_filter *filter, struct error *error)
{
    AUTO(exit_tracer) struct exit_tracer *tracer = NEW(struct exit_tracer);
    struct exit_layout layout;

    if (!exit_layout_read(&layout, error))
        return NULL;
    tracer->bpf = exit_tracer_bpf__open();
    if (tracer->bpf && load(tracer->bpf, filter, &layout))
        return TAKE(tracer);
    error_system(error, errno, "cannot load the BPF programs");
    error_remedy(error, "they need root, Linux 5.8, and a kernel that is not in lockdown for "
                        "confidentiality; VIRTPROF_DEBUG=1 shows the kernel's words");
    return NULL;
}

void exit_tracer_free(struct exit_tracer *tracer)
{
    if (!tracer)
        return;
    exit_tracer_bpf__destroy(tracer->bpf);
    free(tracer);
}

uint64_t exit_tracer_drain(struct exit_tracer *tracer, struct buffer *sums)
{
    struct cursor reply = broker_ask((struct broker_call){.request = REQUEST_DRAIN_EXITS}).body;
    uint64_t before = tracer->losses_told;

    buffer_append(sums, reply.bytes, reply.size);
    tracer->losses_told = tracer->bpf->bss->exits_lost;
    return tracer->losses_told - before;
}
