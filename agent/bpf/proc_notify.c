#include "agent/bpf/proc_notify.h"

#include "agent/bpf/loader.h"
#include "common/embed.h"

EMBED(doorbell_object, "agent/bpf/proc_notify.bpf.o");

struct doorbell {
    struct programs programs;
    struct ring_buffer *bell;
};

static int ignore(UNUSED void *context, UNUSED void *bytes, UNUSED size_t size)
{
    return 0;
}

struct doorbell *doorbell_new(void)
{
    struct doorbell *doorbell = NEW(struct doorbell);
    struct programs *programs = &doorbell->programs;

    if (programs_open(programs, doorbell_object, EMBEDDED_SIZE(doorbell_object)) &&
        programs_load(programs, NULL, 0) && programs_attach(programs, "on_exec", NULL) &&
        programs_attach(programs, "on_rename", NULL) && programs_attach(programs, "on_exit", NULL))
        doorbell->bell = ring_buffer__new(bpf_object__find_map_fd_by_name(programs->object, "bell"),
                                          ignore, NULL, NULL);
    if (doorbell->bell)
        return doorbell;
    doorbell_free(doorbell);
    return NULL;
}

void doorbell_free(struct doorbell *doorbell)
{
    if (!doorbell)
        return;
    ring_buffer__free(doorbell->bell);
    programs_release(&doorbell->programs);
    free(doorbell);
}

int doorbell_fd(const struct doorbell *doorbell)
{
    return ring_buffer__epoll_fd(doorbell->bell);
}

bool doorbell_answer(struct doorbell *doorbell)
{
    return ring_buffer__consume(doorbell->bell) > 0;
}
