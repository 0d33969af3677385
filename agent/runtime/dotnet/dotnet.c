/*
 * CoreCLR keeps its frames on the C stack. It has a map from any address to the method that is
 * there, whether the JIT has compiled that or it came precompiled, and unwind information for each.
 */
#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/code_cache.h"

#include <stdio.h>

#define VERSION_MARK "@(#)Version "
#define DAC_TABLE "g_dacTable"                  /* the addresses of what a debugger needs */
#define STUB_PUSHES (HAS_LINK_REGISTER ? 0 : 3) /* of one that has its target looked up */

/* "8.0.1525.16413" is 8.0.15, built in '25. */
static void read_version(struct runtime_process *process)
{
    uint64_t mark = process->target.find_text(process->target.context, VERSION_MARK);
    unsigned long numbers[3];
    char text[32], *next = text;

    runtime_read_text(process, mark + strlen(VERSION_MARK), text, sizeof(text));
    TABLE_EACH (number, numbers)
        *number = strtoul(next + (*next == '.'), &next, 10);
    clr_of(process)->version = numbers[0];
    if (numbers[0])
        snprintf(process->version, sizeof(process->version), "%lu.%lu.%lu", numbers[0], numbers[1],
                 numbers[2] / 100);
}

static enum attachment attach(struct runtime_process *process)
{
    struct clr *clr = clr_of(process);
    uint64_t dac_table = runtime_symbol(process, DAC_TABLE);

    /* Until that is filled, the file may not even have been relocated. */
    if (!runtime_word(process, dac_table))
        return ATTACH_LATER;
    if (!clr->version)
        read_version(process);
    if (clr->version < OLDEST_VERSION || clr->version > NEWEST_VERSION || !clr_layout_read(process))
        return ATTACH_UNKNOWN_VERSION;
    clr->range_map = runtime_word(process, dac_table);
    clr->collection_counters = clr_layout_find_counters(process, dac_table);
    clr_check_collections(process);
    return clr->collection_counters.start ? ATTACH_DONE : ATTACH_PARTLY;
}

/* For a rule that is a guess. */
static bool step_to_managed_code(struct runtime_process *process, struct runtime_step *step,
                                 struct rule rule)
{
    return runtime_step_by_rule(step, rule) &&
           managed_site_at(process, step->caller.ip, true, step->time).kind >= CODE_COMPILED &&
           runtime_follows_call(process, step->caller.ip);
}

static bool step_from_stub(struct runtime_process *process, struct runtime_step *step)
{
    struct rule rule = RULE_OF_NO_FRAME;

    for (int pushes = 0; !step->is_call && pushes <= STUB_PUSHES; pushes++, rule.cfa_offset += 8)
        if (step_to_managed_code(process, step, rule))
            return true;
    return false;
}

static enum step_outcome step(struct runtime_process *process, struct runtime_step *step)
{
    if (step->time > clr_of(process)->checked_at)
        clr_check_collections(process);

    struct managed_site site = managed_site_at(process, runtime_step_register(step, REGISTER_IP),
                                               step->is_call, step->time);
    bool is_method = site.kind >= CODE_COMPILED, has_caller;

    if (!step->is_generated && !is_method)
        return STEP_NOT_OURS;
    if (!is_method)
        has_caller = step_from_stub(process, step);
    else if (site.source == NO_SOURCE)
        has_caller = step_to_managed_code(process, step, site.rule);
    else
        has_caller = runtime_step_by_rule(step, site.rule);
    if (!is_method && !has_caller && site.source != NO_SOURCE)
        return STEP_NOT_OURS;
    runtime_step_add(step,
                     site.source == NO_SOURCE ? runtime_unknown_source(process) : site.source);
    return has_caller ? STEP_TO_CALLER : STEP_TO_NOWHERE;
}

/* The runtime comes stripped, so these need its debug file. */
static const struct role_pattern function_roles[] = {
    {"_ZN3???6GCHeap24GarbageCollectGeneration*", ROLE_COLLECTOR},
    {"_ZN10MethodDesc14JitCompileCode*", ROLE_COMPILER},
    {NULL, ROLE_OWN},
};

static const struct role_pattern thread_roles[] = {
    {".NET Server GC", ROLE_COLLECTOR},
    {".NET BGC", ROLE_COLLECTOR},
    {".NET Tiered Com*", ROLE_COMPILER},
    {NULL, ROLE_OWN},
};

const struct runtime dotnet_runtime = {
    .name = ".NET",
    .language = ".NET",
    .versions = ".NET 8 to 10",
    .symbol = DAC_TABLE,
    .kind = VIRTPROF__FRAME_KIND__FRAME_KIND_DOTNET,
    .state_size = sizeof(struct clr),
    .has_own_file_format = true,
    .function_roles = function_roles,
    .thread_roles = thread_roles,
    .attach = attach,
    .step = step,
};
