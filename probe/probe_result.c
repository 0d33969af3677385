#include "probe/probe_result.h"

#include "common/text.h"
#include "probe/refusal.h"

static const char *const sampler_names[] = {"hardware", "timer", "ptrace", "none"};

const char *sampler_name(enum sampler_kind kind)
{
    return sampler_names[kind];
}

enum sampler_kind sampler_named(const char *name)
{
    enum sampler_kind kind = SAMPLER_HARDWARE;

    while (kind < SAMPLER_NONE && !text_equal(sampler_names[kind], name))
        kind++;
    return kind;
}

void probe_this_machine(struct probe_result *result, bool thorough)
{
    facts_gather(&result->facts);
    access_gather(&result->access);
    read_instance_id(result->instance_id);
    trial_series_run(&result->facts, &result->access, thorough, &result->trials);
    probe_decide(result);
}

bool probe_capture(struct probe_result *result, const char *folder, struct error *error)
{
    *result = (struct probe_result){0};
    if (!facts_load(&result->facts, folder, error))
        return false;
    probe_decide(result);
    return true;
}

void probe_result_release(struct probe_result *result)
{
    facts_release(&result->facts);
}

void assess_machine(struct assessment *assessment)
{
    AUTO(probe_result) struct probe_result result = {0};

    probe_this_machine(&result, false);
    *assessment = result.assessment;
}

bool explain_refusal(pid_t pid, enum sampler_kind sampler, int code, struct error *error)
{
    AUTO(probe_result) struct probe_result result = {0};
    struct target_credentials subject;

    facts_gather(&result.facts);
    access_gather(&result.access);
    platform_identify(&result.facts, &result.platform);
    target_credentials_gather(pid, &subject);
    return refusal_of_process(&result, &subject, sampler, code, error);
}
