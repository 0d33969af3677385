#include "agent/symbols/guest_frames.h"

#define KIND(name) VIRTPROF__FRAME_KIND__FRAME_KIND_##name

/* A place is kept as its number, where no code lies. */
static const struct {
    const char *name, *module;
    Virtprof__FrameKind kind;
} places[GUEST_PLACES] = {
    [GUEST_USER] = {GUEST_USER_NAME, GUEST_USER_NAME, KIND(GUEST_USER)},
    [GUEST_KERNEL] = {GUEST_KERNEL_NAME, GUEST_KERNEL_NAME, KIND(GUEST_KERNEL)},
    [GUEST_HIDDEN] = {"[protected guest]", "[guest]", KIND(GUEST)},
    [GUEST_HALT] = {"[halt]", "[guest]", KIND(GUEST)},
    [GUEST_INTERRUPTED] = {"[interrupted]", "[guest]", KIND(GUEST)},
    [GUEST_OVERFLOW] = {"[too many addresses]", "[guest]", KIND(GUEST)},
    [GUEST_WAITING] = {"[waiting for a host CPU]", "[guest]", KIND(NATIVE)},
};

struct frame frame_in_guest_place(struct module_cache *cache, enum guest_place place)
{
    return (struct frame){module_of_guests(cache), place};
}

struct frame frame_in_guest(struct module_cache *cache, uint64_t address)
{
    return (struct frame){module_of_guests(cache), address < GUEST_PLACES ? GUEST_USER : address};
}

struct frame_description guest_frame_describe(uint64_t address)
{
    bool is_place = address < GUEST_PLACES;
    size_t place = is_place ? address : address > INT64_MAX ? GUEST_KERNEL : GUEST_USER;

    return (struct frame_description){
        .path = places[place].module,
        .address = is_place ? 0 : address,
        .name = is_place ? places[place].name : NULL,
        .kind = places[place].kind,
    };
}
