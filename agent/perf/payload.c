#include "agent/perf/payload.h"

#include <string.h>

#define FIELD(name) offsetof(struct sample_payload, name), sizeof((struct sample_payload){0}.name)

static const struct {
    size_t offset, size;
} sections[] = {
    [SECTION_PERIOD] = {FIELD(period)},
    [SECTION_LATENESS] = {FIELD(lateness)},
    [SECTION_WAIT] = {FIELD(wait)},
    [SECTION_OWN_FRAMES] = {FIELD(own_frames)},
};

struct sample_payload payload_parse(struct cursor raw)
{
    struct sample_payload payload = {0};

    while (cursor_left(&raw) >= sizeof(struct section_header)) {
        uint32_t tag = cursor_u32(&raw), size = cursor_u32(&raw);
        const void *body = cursor_take(&raw, size);

        if (!body)
            break;
        if (tag == SECTION_CAPTURE)
            payload.capture = cursor_over(body, size);
        else if (tag < LENGTH(sections) && size == sections[tag].size)
            memcpy((char *)&payload + sections[tag].offset, body, size);
    }
    return payload;
}
