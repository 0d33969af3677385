/*
 * The fields of pprof's messages, one at a time. Unpacking a whole profile with protobuf-c would
 * take many times its size in memory, before any limit could be checked.
 */
#pragma once

#include "common/cursor.h"

/* The numbers of the fields that are read, from pprof's profile.proto. */
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
    PROFILE_COMMENT,
    PROFILE_DEFAULT_TYPE,
    PROFILE_DOC_URL,
};

enum {
    TYPE_NAME = 1,
    TYPE_UNIT
};
enum {
    SAMPLE_LOCATION = 1,
    SAMPLE_VALUE,
    SAMPLE_LABEL
};
enum {
    LABEL_KEY = 1,
    LABEL_TEXT,
    LABEL_NUMBER
};
enum {
    MAPPING_ID = 1,
    MAPPING_START,
    MAPPING_OFFSET = 4,
    MAPPING_PATH,
    MAPPING_BUILD_ID
};
enum {
    LOCATION_ID = 1,
    LOCATION_MAPPING,
    LOCATION_ADDRESS,
    LOCATION_LINE
};
enum {
    LINE_FUNCTION = 1,
    LINE_NUMBER
};
enum {
    FUNCTION_ID = 1,
    FUNCTION_NAME,
    FUNCTION_SYSTEM_NAME,
    FUNCTION_FILE
};

enum pprof_wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

struct pprof_field {
    uint64_t number;
    enum pprof_wire_type type;
    uint64_t value;
    struct cursor body; /* also of a varint, so that a list reads the same packed or not */
};

/* False at the end of the message, which has `failed` if it is malformed. */
static inline bool pprof_next_field(struct cursor *message, struct pprof_field *field)
{
    if (!cursor_left(message))
        return false;

    uint64_t tag = cursor_uleb(message);
    size_t start = message->at;

    *field = (struct pprof_field){.number = tag >> 3, .type = tag & 7};
    if (field->type == WIRE_BYTES) {
        field->body = cursor_slice(message, cursor_uleb(message));
    } else if (field->type == WIRE_VARINT) {
        field->value = cursor_uleb(message);
        field->body = cursor_over(message->bytes + start, message->at - start);
    } else if (field->type == WIRE_FIXED64 || field->type == WIRE_FIXED32) {
        cursor_take(message, field->type == WIRE_FIXED64 ? sizeof(uint64_t) : sizeof(uint32_t));
    } else {
        cursor_fail(message);
    }
    return !message->failed;
}

/* The numbers in a message, by field. */
struct pprof_numbers {
    uint64_t of[PROFILE_DOC_URL + 1];
    bool is_malformed;
};

static inline struct pprof_numbers pprof_numbers_in(struct cursor message)
{
    struct pprof_numbers numbers = {0};

    for (struct pprof_field field; pprof_next_field(&message, &field);)
        if (field.number < LENGTH(numbers.of))
            numbers.of[field.number] = field.value;
    numbers.is_malformed = message.failed;
    return numbers;
}
