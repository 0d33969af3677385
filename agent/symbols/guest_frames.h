/* Frames in a KVM guest, as its host sees them. */
#pragma once

#include "agent/symbols/module.h"

#define GUEST_USER_NAME "[guest user]"
#define GUEST_KERNEL_NAME "[guest kernel]"

/* What stands in place of an address. */
enum guest_place {
    GUEST_USER,
    GUEST_KERNEL,
    GUEST_HIDDEN, /* the processor hides its registers */
    GUEST_HALT,
    GUEST_INTERRUPTED,
    GUEST_OVERFLOW,
    GUEST_WAITING,
    GUEST_PLACES
};

struct frame frame_in_guest_place(struct module_cache *cache, enum guest_place place);
/* The top bit tells the kernel's addresses from the others. */
struct frame frame_in_guest(struct module_cache *cache, uint64_t address);

struct frame_description guest_frame_describe(uint64_t address);
