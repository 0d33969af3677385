/* What an agent says to a collector, as far as the rows that would be stored. */
#include "host/collector/ingest.h"
#include "tests/fuzz/fuzz.h"

static struct intake *greet(const Virtprof__Message *hello, bool is_member)
{
    struct guest_identity identity = {"guest", "token", {.is_group = is_member, .name = "group"}};
    struct job question;
    struct error error;
    struct intake *intake = intake_new(hello, &identity, &question);

    require(intake_take_result(intake, &question, &error));
    free(question.guest);
    return intake;
}

static bool take(struct intake *intake, const Virtprof__Message *message)
{
    AUTO(row) struct row *row = NULL;
    struct error error;

    return intake_follow(intake, message, &error) &&
           (message->body_case != VIRTPROF__MESSAGE__BODY_BATCH ||
            intake_take_batch(intake, message, "host", &row, &error));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO(buffer) struct buffer frames = frames_from(lasting_codec(), bytes, size);
    struct intake *intake = NULL;
    struct error error;

    for (size_t at = PREAMBLE_SIZE; at < frames.size;) {
        struct frame_result frame =
            frame_read(lasting_codec(), frames.bytes + at, frames.size - at, &error);

        if (frame.kind != FRAME_MESSAGE || (intake && !take(intake, frame.message)))
            break;
        if (!intake && frame.message->body_case == VIRTPROF__MESSAGE__BODY_HELLO)
            intake = greet(frame.message, size % 2);
        at += frame.size;
    }
    intake_free(intake);
    return 0;
}
