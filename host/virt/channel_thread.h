/* One domain's channel, opened and carried on a thread of its own, so that it holds up no other. */
#pragma once

#include "host/virt/domain_xml.h"

enum proxy_state {
    PROXY_OPENING,
    PROXY_OPEN,
    PROXY_FAILED, /* to open */
    PROXY_ENDED,
};

struct channel_thread;

/* It writes to the eventfd `news` when it has opened, failed or ended. `uri` must last. */
struct channel_thread *channel_thread_new(const char *uri, const uint8_t *uuid,
                                          const struct domain_hardware *hardware, int news);
/* A thread that is stuck in libvirt is left behind. */
void channel_thread_free(struct channel_thread *thread);

enum proxy_state channel_thread_state(const struct channel_thread *thread);
/* Once it is past opening: the far end of channel_proxy.h, the first time; otherwise -1. */
int channel_thread_take_end(struct channel_thread *thread);
const struct error *channel_thread_failure(const struct channel_thread *thread);
/* Whether answers have had to be dropped, because the guest did not read them. */
bool channel_thread_is_ignored(const struct channel_thread *thread);
