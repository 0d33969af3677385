#include "host/push/protocol.h"

#include "common/file.h"
#include "common/text.h"
#include "report/export/otlp_encoder.h"
#include "report/export/pprof_encoder.h"
#include "report/export/protobuf_writer.h"

#include <stdio.h>

/* The numbers of the fields in Pyroscope's push.proto, and in OTLP's two kinds of answer. */
/* clang-format off */
enum { REQUEST_SERIES = 1 };
enum { SERIES_LABEL = 1, SERIES_SAMPLE };
enum { LABEL_NAME = 1, LABEL_VALUE };
enum { SAMPLE_PROFILE = 1, SAMPLE_ID };
enum { RESPONSE_PARTIAL_SUCCESS = 1 };
enum { PARTIAL_REJECTED = 1, PARTIAL_MESSAGE };
enum { STATUS_MESSAGE = 2 };
/* clang-format on */

static void put_uuid(struct buffer *body, unsigned field)
{
    uint16_t parts[8] = {0};
    char text[sizeof("00000000-0000-0000-0000-000000000000")];

    file_read_random(parts, sizeof(parts));
    snprintf(text, sizeof(text), "%04x%04x-%04x-4%03x-8%03x-%04x%04x%04x", parts[0], parts[1],
             parts[2], parts[3] & 0xfff, parts[4] & 0xfff, parts[5], parts[6], parts[7]);
    protobuf_text(body, field, text);
}

/* A request's profiles fail one by one under one status, so a retry of several could repeat some.
 */
static size_t encode_pyroscope(const struct flat_profile *flat, struct flat_part *part,
                               struct gzipper *gzipper, struct buffer *body)
{
    AUTO(buffer) struct buffer plain = {0};
    size_t count, series = protobuf_begin(body, REQUEST_SERIES);
    const struct flat_label *labels =
        flat_label_set(flat, flat->series.items[part->next.series].type.labels, &count);

    for (size_t i = 0; i < count; i++) {
        size_t label = protobuf_begin(body, SERIES_LABEL);

        protobuf_text(body, LABEL_NAME, flat_text(flat, labels[i].key));
        protobuf_text(body, LABEL_VALUE, flat_text(flat, labels[i].value));
        protobuf_end(body, label);
    }

    size_t sample = protobuf_begin(body, SERIES_SAMPLE);
    size_t profile = protobuf_begin(body, SAMPLE_PROFILE);

    pprof_encode(flat, part, 1, &plain);
    gzip_append(gzipper, &plain, body);
    protobuf_end(body, profile);
    put_uuid(body, SAMPLE_ID);
    protobuf_end(body, sample);
    protobuf_end(body, series);
    return plain.size;
}

static size_t encode_otlp(const struct flat_profile *flat, struct flat_part *part,
                          struct gzipper *gzipper, struct buffer *body)
{
    AUTO(buffer) struct buffer plain = {0};

    otlp_encode(flat, part, &plain);
    gzip_append(gzipper, &plain, body);
    return plain.size;
}

static bool says(const struct push_answer *answer, const char *words)
{
    return answer->body.size && memmem(answer->body.bytes, answer->body.size, words, strlen(words));
}

static enum push_outcome judge_pyroscope(struct push_answer *answer)
{
    if (answer->status / 100 == 2) {
        answer->body = (struct cursor){0};
        return PUSH_DELIVERED;
    }
    if (answer->status == 408 || answer->status == 429 || answer->status >= 500)
        return PUSH_RETRY;
    /* Its operator may have set limits below the defaults. */
    return says(answer, "max_profile_size_byte") || says(answer, "size exceeds limit") ||
                   says(answer, "max_profile_stacktrace_samples")
               ? PUSH_TOO_LARGE
               : PUSH_REJECTED;
}

/* The bytes of a field, or those of its varint. Empty if the message has none. */
static struct cursor field_of(struct cursor message, uint64_t number)
{
    while (cursor_left(&message)) {
        uint64_t tag = cursor_uleb(&message);
        struct cursor value = message;
        uint64_t size = cursor_uleb(&message);

        if ((tag & 7) == WIRE_BYTES)
            value = cursor_slice(&message, size);
        else if ((tag & 7) != WIRE_VARINT)
            break;
        if (tag >> 3 == number && !message.failed)
            return value;
    }
    return (struct cursor){0};
}

static enum push_outcome judge_otlp(struct push_answer *answer)
{
    struct cursor partial = field_of(answer->body, RESPONSE_PARTIAL_SUCCESS);
    struct cursor rejected = field_of(partial, PARTIAL_REJECTED);
    long status = answer->status;

    if (status / 100 == 2) {
        answer->body = field_of(partial, PARTIAL_MESSAGE);
        return cursor_uleb(&rejected) ? PUSH_PARTLY_REJECTED : PUSH_DELIVERED;
    }
    if (strstr(answer->content_type ?: "", "protobuf"))
        answer->body = field_of(answer->body, STATUS_MESSAGE);
    return status == 429 || (status >= 502 && status <= 504) ? PUSH_RETRY : PUSH_REJECTED;
}

enum push_outcome push_judge(const struct push_protocol *protocol, struct push_answer *answer)
{
    enum push_outcome outcome = protocol->judge(answer);
    long status = answer->status;
    /* A web application answers any path with its page. */
    bool is_page = text_starts_with(answer->content_type ?: "", "text/html");

    if (is_page)
        answer->body = (struct cursor){0};
    if (status / 100 == 3 || status == 401 || (status >= 403 && status <= 407) || status == 415 ||
        (is_page && status / 100 == 2))
        return PUSH_MISCONFIGURED;
    return status == 413 ? PUSH_TOO_LARGE : outcome;
}

/* Pyroscope's defaults, which its OTLP receiver has too: a burst of 2 MiB, and the other two. */
#define LIMITS                                        \
    {                                                 \
        .size = MIB, .samples = 16000, .depth = 1000, \
    }

const struct push_protocol push_protocols[] = {
    {
        .name = "pyroscope",
        .variable_prefix = "VIRTPROF_PYROSCOPE",
        .path = "/push.v1.PusherService/Push",
        .example = "pyroscope:http://localhost:4040",
        .headers = {"Content-Type: application/proto", "Connect-Protocol-Version: 1"},
        .style = LABELS_PYROSCOPE,
        .limits = LIMITS,
        .largest_request = 2 * MIB - 64 * KIB,
        .encode = encode_pyroscope,
        .judge = judge_pyroscope,
    },
    {
        .name = "otlp",
        .variable_prefix = "VIRTPROF_OTLP",
        .path = "/v1development/profiles",
        .example = "otlp:http://localhost:4318",
        .headers = {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"},
        .style = LABELS_OTLP,
        .limits = LIMITS,
        .largest_request = 64 * MIB,
        .encode = encode_otlp,
        .judge = judge_otlp,
    },
};
