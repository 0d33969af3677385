/* Seeing that the sampler still serves, and replacing it in mid-run when it does not. */
#include "agent/main_loop.h"

#include "common/log.h"
#include "common/text.h"

#include <inttypes.h>

#define LOWEST_RATE 9 /* below this, what the agent costs is no longer its samples */
#define HIGHEST_SLOWDOWN 100000

/* To whoever is watching now, and to whoever reads the profile. Takes `text`. */
static void tell(struct agent *agent, char *text)
{
    log_note("%s", text);
    batcher_note(agent->batcher, "%s", text);
    free(text);
}

static bool open_again(struct agent *agent, struct error *error)
{
    agent->governor = (struct governor){0};
    return sampler_control_open(&agent->control, NULL, error);
}

/* It may be on another host now, with a PMU that is gone, new, or of another kind. */
static bool answer_pause(struct agent *agent, struct error *error)
{
    if (!agent_close_sampler(agent, clock_monotonic(), error))
        return false;

    int64_t jump = agent->jump;

    agent->jump = 0;
    assess_machine(&agent->machine);
    machine_info_fill(&agent->machine_info, &agent->machine, &agent->options->labels);
    batcher_start_segment(agent->batcher);
    if (!sampler_control_plan(&agent->control, error) || !open_again(agent, error))
        return false;
    tell(agent,
         text_format("time jumped by about %" PRId64 " s, as after a pause, restore or migration; "
                     "probed again, and chose the %s sampler",
                     (jump + SECOND / 2) / SECOND, agent->control.description.sampler));
    return true;
}

static void tell_of_new_rate(struct agent *agent, const char *verb, uint64_t old_rate)
{
    const struct sampler_plan *plan = sampler_control_current_plan(&agent->control);
    AUTO_FREE char *change =
        old_rate
            ? text_format("from %" PRIu64 " to %" PRIu64 " Hz", old_rate, sampler_plan_rate(plan))
            : text_format("to one sample in %" PRIu64 " events", plan->period);

    tell(agent, text_format("%s the rate %s, to keep to %g%% of a core", verb, change,
                            agent->options->max_overhead));
}

/* A batch has one period, so the open one ends where the rate changes. */
static bool change_rate(struct agent *agent, struct error *error)
{
    bool stays_open = sampler_control_set_rate(&agent->control);

    if (!(stays_open ? agent_close_batch : agent_close_sampler)(agent, clock_monotonic(), error))
        return false;
    sampler_control_plan_rate(&agent->control);
    agent->governor = (struct governor){0};
    return stays_open || open_again(agent, error);
}

/* The weights follow the period, so shares and CPU times stay right. */
static bool keep_to_limit(struct agent *agent, int64_t now, struct error *error)
{
    struct sampler_control *control = &agent->control;
    double limit = agent->options->max_overhead, slowdown = control->request.slowdown;
    double factor = governor_judge(&agent->governor, limit / 100,
                                   (struct usage){now, clock_read(CLOCK_PROCESS_CPUTIME_ID)});
    uint64_t rate = sampler_plan_rate(sampler_control_current_plan(control));

    if (rate && factor > 1)
        factor = MIN(factor, MAX((double)rate / LOWEST_RATE, 1));
    control->request.slowdown = MIN(MAX(slowdown * factor, 1), HIGHEST_SLOWDOWN);
    if (control->request.slowdown == slowdown)
        return true;
    if (!change_rate(agent, error))
        return false;
    tell_of_new_rate(agent, factor > 1 ? "lowered" : "raised", rate);
    return true;
}

static bool handle_dead_pmu(struct agent *agent, struct error *error)
{
    static const char failure[] = "stopped delivering samples";

    if (!sampler_control_has_fallback(&agent->control)) {
        if (!agent->has_told_of_dead_pmu) {
            log_warning("the hardware sampler %s; --sampler auto would move to the timer", failure);
            batcher_note(agent->batcher, "the hardware sampler %s", failure);
        }
        agent->has_told_of_dead_pmu = true;
        return true;
    }
    if (!agent_close_sampler(agent, clock_monotonic(), error))
        return false;
    sampler_control_fall_back(&agent->control, failure);
    if (!open_again(agent, error))
        return false;
    batcher_note(agent->batcher, "moved to the %s sampler, because %s",
                 agent->control.description.sampler, agent->control.description.reason);
    agent_announce(agent);
    return true;
}

bool agent_housekeep(struct agent *agent, int64_t now, struct error *error)
{
    struct sampler_control *control = &agent->control;

    process_table_sweep(&agent->processes, now);
    agent->jump = MAX(agent->jump, control->sampler->standstill);
    if (agent->jump)
        return answer_pause(agent, error);
    if (!sampler_control_housekeep(control))
        return agent_close_sampler(agent, now, error) && open_again(agent, error);
    if (watchdog_has_expired(&agent->watchdog, sampler_control_current_plan(control),
                             control->sampler->is_user_only, &agent->processes,
                             batcher_used_count(agent->batcher)))
        return handle_dead_pmu(agent, error);
    return !agent->options->max_overhead || keep_to_limit(agent, now, error);
}
