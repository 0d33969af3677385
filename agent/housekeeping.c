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
    return rig_open(&agent->rig, NULL, error);
}

/* It may be on another host now, with a PMU that is gone, new, or of another kind. */
static bool answer_pause(struct agent *agent, struct error *error)
{
    if (!run_close_sampler(agent, clock_monotonic(), error))
        return false;

    int64_t jump = agent->jump;

    agent->jump = 0;
    assess_machine(&agent->machine);
    self_portrait_fill(&agent->portrait, &agent->machine, &agent->options->labels);
    batcher_start_segment(agent->batcher);
    if (!rig_plan(&agent->rig, error) || !open_again(agent, error))
        return false;
    tell(agent,
         text_format("time jumped by about %" PRId64 " s, as after a pause, restore or migration; "
                     "probed again, and chose the %s sampler",
                     (jump + SECOND / 2) / SECOND, agent->rig.description.sampler));
    return true;
}

static void tell_of_new_rate(struct agent *agent, const char *verb, uint64_t old_rate)
{
    const struct plan *plan = rig_current_plan(&agent->rig);
    AUTO_FREE char *change =
        old_rate ? text_format("from %" PRIu64 " to %" PRIu64 " Hz", old_rate, plan_rate(plan))
                 : text_format("to one sample in %" PRIu64 " events", plan->period);

    tell(agent, text_format("%s the rate %s, to keep to %g%% of a core", verb, change,
                            agent->options->max_overhead));
}

/* The weights follow the period, so shares and CPU times stay right. */
static bool keep_to_limit(struct agent *agent, int64_t now, struct error *error)
{
    struct rig *rig = &agent->rig;
    double limit = agent->options->max_overhead, slowdown = rig->request.slowdown;
    double factor = governor_judge(&agent->governor, limit / 100,
                                   (struct usage){now, clock_read(CLOCK_PROCESS_CPUTIME_ID)});
    uint64_t rate = plan_rate(rig_current_plan(rig));
    size_t rung = rig->rung;

    if (rate && factor > 1)
        factor = MIN(factor, MAX((double)rate / LOWEST_RATE, 1));
    rig->request.slowdown = MIN(MAX(slowdown * factor, 1), HIGHEST_SLOWDOWN);
    if (rig->request.slowdown == slowdown)
        return true;
    if (!run_close_sampler(agent, now, error) || !rig_plan(rig, error))
        return false;
    while (rig->rung < rung && rig_has_lower_rung(rig))
        rig_step_down(rig, "failed earlier");
    if (!open_again(agent, error))
        return false;
    tell_of_new_rate(agent, factor > 1 ? "lowered" : "raised", rate);
    return true;
}

static bool answer_silence(struct agent *agent, struct error *error)
{
    static const char failure[] = "stopped delivering samples";

    if (!rig_has_lower_rung(&agent->rig)) {
        if (!agent->has_told_of_silence) {
            log_warning("the hardware sampler %s; --sampler auto would move to the timer", failure);
            batcher_note(agent->batcher, "the hardware sampler %s", failure);
        }
        agent->has_told_of_silence = true;
        return true;
    }
    if (!run_close_sampler(agent, clock_monotonic(), error))
        return false;
    rig_step_down(&agent->rig, failure);
    if (!open_again(agent, error))
        return false;
    batcher_note(agent->batcher, "moved to the %s sampler, because %s",
                 agent->rig.description.sampler, agent->rig.description.reason);
    run_announce(agent);
    return true;
}

bool run_tend(struct agent *agent, int64_t now, struct error *error)
{
    struct rig *rig = &agent->rig;

    process_table_sweep(&agent->processes, now);
    agent->jump = MAX(agent->jump, rig->sampler->standstill);
    if (agent->jump)
        return answer_pause(agent, error);
    if (!rig_tend(rig))
        return run_close_sampler(agent, now, error) && open_again(agent, error);
    if (silence_is_failure(&agent->silence, rig_current_plan(rig), rig->sampler->is_user_only,
                           &agent->processes, batcher_used_count(agent->batcher)))
        return answer_silence(agent, error);
    return !agent->options->max_overhead || keep_to_limit(agent, now, error);
}
