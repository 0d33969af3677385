/* What an agent says to a collector, as far as the rows that would be stored. */
#include "host/collector/ingest.h"
#include "tests/fuzz/fuzz.h"

static struct ingest *greet(const Virtprof__Message *hello, bool is_member)
{
    struct guest_identity identity = {"guest", "token", {.is_group = is_member, .name = "group"}};
    struct commit_job question;
    struct error error;
    struct ingest *ingest = ingest_new(hello, &identity, &question);

    require(ingest_take_result(ingest, &question, &error));
    free(question.guest);
    return ingest;
}

static bool take(struct ingest *ingest, const Virtprof__Message *message)
{
    AUTO(row) struct row *row = NULL;
    struct error error;

    return ingest_follow(ingest, message, &error) &&
           (message->body_case != VIRTPROF__MESSAGE__BODY_BATCH ||
            ingest_take_batch(ingest, message, "host", &row, &error));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO(buffer) struct buffer frames = frames_from(lasting_codec(), bytes, size);
    struct ingest *ingest = NULL;
    struct error error;

    for (size_t at = PREAMBLE_SIZE; at < frames.size;) {
        struct frame_result frame =
            frame_read(lasting_codec(), frames.bytes + at, frames.size - at, &error);

        if (frame.kind != FRAME_MESSAGE || (ingest && !take(ingest, frame.message)))
            break;
        if (!ingest && frame.message->body_case == VIRTPROF__MESSAGE__BODY_HELLO)
            ingest = greet(frame.message, size % 2);
        at += frame.size;
    }
    ingest_free(ingest);
    return 0;
}
