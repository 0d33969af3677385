#include "agent/perf/payload.h"

#include <string.h>

#define FIELD(field) \
    offsetof(struct sample_payload, field), sizeof((struct sample_payload){0}.field)

static const struct {
    size_t offset, size;
} sections[] = {
    [SECTION_PERIOD] = {FIELD(period)},   [SECTION_LATENESS] = {FIELD(lateness)},
    [SECTION_WAIT] = {FIELD(wait)},       [SECTION_OWN_FRAMES] = {FIELD(own_frames)},
    [SECTION_WAKE_UP] = {FIELD(wake_up)}, [SECTION_NAME] = {FIELD(name)},
    [SECTION_EVENT] = {FIELD(event)},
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
        else if (tag == SECTION_RED_ZONE)
            payload.red_zone = cursor_over(body, size);
        else if (tag == SECTION_SIDE_STACK)
            payload.side_stack = cursor_over(body, size);
        else if (tag == SECTION_STACK)
            payload.stack = cursor_over(body, size);
        else if (tag < LENGTH(sections) && size == sections[tag].size)
            memcpy((char *)&payload + sections[tag].offset, body, size);
    }
    payload.name[sizeof(payload.name) - 1] = '\0';
    return payload;
}
