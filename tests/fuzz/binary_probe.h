/* Asks a file all that the agent would. */
#pragma once

#include "agent/elf/binary.h"

static inline void probe_binary(const uint8_t *bytes, size_t size)
{
    AUTO(binary) struct binary *binary = binary_new(image_of_bytes(bytes, size, 0), "/file", 0, 0);
    struct frame_entry entry;

    for (uint64_t address = 1; address < 0x4000; address += address / 4 + 1) {
        const char *name = binary_name(binary, address);

        if (name && strlen(name) > 64 * KIB)
            abort();
        if (binary_find_frame_entry(binary, address, &entry) && !range_holds(entry.code, address))
            abort();
        if (binary_function_start(binary, address) > address)
            abort();
    }
}
