/* A host's request for a recording, as far as the check of the event that it names. */
#include "agent/sampler/fallback_chain.h"
#include "agent/uplink/record_request.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    Virtprof__Order *order = virtprof__order__unpack(NULL, size, bytes);
    struct agent_options options = {0};
    AUTO(array) event_list events = {0};
    struct error error;

    if (order && record_request_parse(order, &options, &error)) {
        require(!options.targets.command);
        sampler_plan_check(&options.sampling, &events, &error);
    }
    record_request_release(&options);
    virtprof__order__free_unpacked(order, NULL);
    return 0;
}
