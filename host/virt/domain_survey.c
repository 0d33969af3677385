#include "host/virt/domain_survey.h"

#define PATIENCE (500 * MILLISECOND) /* at the start of a call */

/* It holds a reference to one of the first two. */
struct survey_job {
    virConnectPtr connection;
    virDomainPtr domain;

    bool is_read;
    struct domain_list list;
    struct domain_hardware hardware;
};

static void run(void *context)
{
    struct survey_job *job = context;
    struct error error;

    job->is_read = job->domain ? domain_xml_read(job->domain, 0, &job->hardware, &error)
                               : domain_list_read(job->connection, VIR_CONNECT_LIST_DOMAINS_ACTIVE,
                                                  &job->list, &error);
}

static void release(void *context)
{
    struct survey_job *job = context;

    domain_list_release(&job->list);
    virt_domain_auto(&job->domain);
    virt_connection_auto(&job->connection);
    free(job);
}

static void start(struct domain_survey *survey, struct survey_job job, struct wait wait)
{
    survey->job = duplicate(&job, sizeof(job));
    survey->wait = wait;
    survey->call = background_call_start(run, release, survey->job);
}

/* Takes the results out of a job that is done. */
static bool finish(struct domain_survey *survey, struct survey_job *results)
{
    if (!background_call_wait_until(survey->call, survey->wait.began + PATIENCE)) {
        wait_may_go_on(&survey->wait);
        return false;
    }
    *results = *survey->job;
    survey->job->list = (struct domain_list){0};
    domain_survey_abandon(survey);
    return results->is_read;
}

bool domain_survey_list(struct domain_survey *survey, virConnectPtr connection,
                        struct domain_list *list)
{
    struct survey_job results = {0};

    if (!survey->call && virConnectRef(connection) == 0)
        start(survey, (struct survey_job){.connection = connection},
              wait_begin(INT64_MAX, "libvirt to list its domains"));

    bool is_read = survey->call && finish(survey, &results);

    *list = results.list;
    return is_read;
}

bool domain_survey_hardware(struct domain_survey *survey, virDomainPtr domain,
                            struct domain_hardware *hardware)
{
    struct survey_job results = {0};

    if (!survey->call && virDomainRef(domain) == 0)
        start(survey, (struct survey_job){.domain = domain},
              wait_begin(INT64_MAX, "libvirt to describe %s", virDomainGetName(domain)));

    bool is_read = survey->call && finish(survey, &results);

    *hardware = results.hardware;
    return is_read;
}

void domain_survey_abandon(struct domain_survey *survey)
{
    background_call_free(survey->call);
    *survey = (struct domain_survey){0};
}
