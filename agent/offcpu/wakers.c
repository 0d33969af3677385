#include "agent/offcpu/wakers.h"

#include "agent/offcpu/kernel_roles.h"
#include "common/text.h"
#include "proto/label_set.h"

/* A wake-up is wanted again only for as long as its thread takes to get a CPU. */
#define SLOTS 4096
/* A store keeps a waker's stack as text, with every sum that has it. */
#define FRAME_LIMIT 48

struct wakers {
    struct map kernel_roles;
    struct waker slots[SLOTS], taken;
};

static void waker_release(struct waker *waker)
{
    for (size_t i = 0; i < waker->stack.count; i++)
        module_release(waker->stack.frames[i].module);
    free((void *)waker->stack.frames);
    free(waker->attributes);
    *waker = (struct waker){0};
}

struct wakers *wakers_new(void)
{
    return NEW(struct wakers);
}

void wakers_free(struct wakers *wakers)
{
    if (!wakers)
        return;
    TABLE_EACH (waker, wakers->slots)
        waker_release(waker);
    waker_release(&wakers->taken);
    map_release(&wakers->kernel_roles);
    free(wakers);
}

/* The thread that an interrupt happened to stop has no part in what that does. */
static char *attributes_of(const struct wake_up *wake_up, unsigned roles)
{
    struct buffer set = {0};

    if (roles & (KERNEL_TIMER | KERNEL_INTERRUPT)) {
        label_set_add(&set, ATTRIBUTE_WAKER, roles & KERNEL_TIMER ? WAKER_TIMER : WAKER_INTERRUPT);
        return buffer_text(&set);
    }

    AUTO_FREE char *tid = text_format("%d", MAX(wake_up->tid, 0));

    label_set_add(&set, ATTRIBUTE_WAKER, wake_up->thread_name);
    label_set_add(&set, ATTRIBUTE_WAKER_PROCESS, wake_up->process_name);
    label_set_add(&set, ATTRIBUTE_WAKER_TID, tid);
    return buffer_text(&set);
}

void wakers_add(struct wakers *wakers, const struct wake_up *wake_up)
{
    struct waker *waker = &wakers->slots[wake_up->id % SLOTS];
    struct stack stack = wake_up->stack;
    struct kernel_roles roles = kernel_roles_of(&wakers->kernel_roles, stack);

    if (roles.all & KERNEL_TIMER)
        stack = (struct stack){.frames = stack.frames, .is_complete = true};
    else if (roles.interrupt_depth)
        stack = (struct stack){stack.frames, roles.interrupt_depth, true};
    stack.is_complete &= stack.count <= FRAME_LIMIT;
    stack.count = MIN(stack.count, FRAME_LIMIT);
    stack.frames = duplicate(stack.frames, stack.count * sizeof(*stack.frames));
    for (size_t i = 0; i < stack.count; i++)
        module_retain(stack.frames[i].module);
    waker_release(waker);
    *waker =
        (struct waker){wake_up->id, attributes_of(wake_up, roles.all), stack,
                       roles.all & (KERNEL_TIMER | KERNEL_INTERRUPT) ? 0 : MAX(wake_up->tid, 0),
                       wake_up->own_wait};
}

const struct waker *wakers_take(struct wakers *wakers, uint64_t id)
{
    struct waker *waker = &wakers->slots[id % SLOTS];

    if (!id || waker->id != id)
        return NULL;
    waker_release(&wakers->taken);
    wakers->taken = *waker;
    *waker = (struct waker){0};
    return &wakers->taken;
}
