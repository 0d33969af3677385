/* Who woke a thread, kept from the sample of the wake-up until that of the wait that it ended. */
#pragma once

#include "agent/batch/stack.h"

/* The sample of a wake-up. */
struct wake_up {
    uint64_t id; /* that the wait will quote */
    pid_t tid;
    const char *process_name, *thread_name;
    struct stack stack;         /* the kernel's part alone, unless the thread is a target's */
    struct ended_wait own_wait; /* its last, likewise */
};

struct waker {
    uint64_t id;
    char *attributes;
    struct stack stack;
    pid_t tid; /* 0 for an interrupt */
    struct ended_wait own_wait;
};

struct wakers;

struct wakers *wakers_new(void);
void wakers_free(struct wakers *wakers);

void wakers_add(struct wakers *wakers, const struct wake_up *wake_up);
/* NULL if its sample was lost. It lasts until the next call. */
const struct waker *wakers_take(struct wakers *wakers, uint64_t id);
