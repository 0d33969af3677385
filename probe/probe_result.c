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

void survey_this_machine(struct survey *survey, bool thorough)
{
    evidence_gather(&survey->evidence);
    access_gather(&survey->access);
    read_instance_id(survey->instance_id);
    experiments_run(&survey->evidence, &survey->access, thorough, &survey->experiments);
    survey_decide(survey);
}

bool survey_capture(struct survey *survey, const char *folder, struct error *error)
{
    *survey = (struct survey){0};
    if (!evidence_load(&survey->evidence, folder, error))
        return false;
    survey_decide(survey);
    return true;
}

void survey_release(struct survey *survey)
{
    evidence_release(&survey->evidence);
}

void assess_machine(struct assessment *assessment)
{
    AUTO(survey) struct survey survey = {0};

    survey_this_machine(&survey, false);
    *assessment = survey.assessment;
}

bool explain_refusal(pid_t pid, enum sampler_kind sampler, int code, struct error *error)
{
    AUTO(survey) struct survey survey = {0};
    struct subject subject;

    evidence_gather(&survey.evidence);
    access_gather(&survey.access);
    platform_identify(&survey.evidence, &survey.platform);
    subject_gather(pid, &subject);
    return refusal_of_process(&survey, &subject, sampler, code, error);
}
