/* The running domains and their hardware, read in the background: a stuck domain holds its lock. */
#pragma once

#include "host/virt/connection.h"
#include "host/virt/domain_xml.h"

/* One call. It starts as all zeros. */
struct domain_survey {
    struct background_call *call;
    struct survey_job *job;
    struct wait wait;
};

/*
 * Each starts its call unless that is under way, and waits a moment. They return false until it
 * has succeeded. One that lasts is reported.
 */
bool domain_survey_list(struct domain_survey *survey, virConnectPtr connection,
                        struct domain_list *list);
bool domain_survey_hardware(struct domain_survey *survey, virDomainPtr domain,
                            struct domain_hardware *hardware);
void domain_survey_abandon(struct domain_survey *survey);
