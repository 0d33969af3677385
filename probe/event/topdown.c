/*
 * The codes are raw, as in the kernel's tools/perf/pmu-events. libpfm4 4.13 knows none of the newer
 * models, and encodes TOPDOWN.BACKEND_BOUND_SLOTS as a fixed counter's pseudo-event. Only ordinary
 * counters are used, because guests seldom get Intel's fixed top-down counters.
 */
#include "probe/event/topdown.h"

#include "common/file.h"
#include "common/text.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static void skylake_formula(const struct topdown_model *model, const double *terms, double *shares)
{
    double slots = model->width * terms[TERM_CYCLES];
    double wasted = terms[TERM_ISSUED] - terms[TERM_RETIRED] + model->width * terms[TERM_FLUSHES];

    shares[SHARE_RETIRING] = terms[TERM_RETIRED] / slots;
    shares[SHARE_BAD_SPECULATION] = wasted / slots;
    shares[SHARE_FRONTEND] = terms[TERM_FRONTEND] / slots;
    shares[SHARE_BACKEND] = 1 - (terms[TERM_RETIRED] + wasted + terms[TERM_FRONTEND]) / slots;
}

static void slots_formula(const struct topdown_model *model, const double *terms, double *shares)
{
    double slots = terms[TERM_SLOTS];

    shares[SHARE_RETIRING] = terms[TERM_RETIRED] / slots;
    shares[SHARE_FRONTEND] = (terms[TERM_FRONTEND] - terms[TERM_DROPPED]) / slots;
    shares[SHARE_BACKEND] = (terms[TERM_BACKEND] + model->width * terms[TERM_FLUSHES]) / slots;
    shares[SHARE_BAD_SPECULATION] =
        1 - shares[SHARE_RETIRING] - shares[SHARE_FRONTEND] - shares[SHARE_BACKEND];
}

static void zen_formula(const struct topdown_model *model, const double *terms, double *shares)
{
    double slots = model->width * terms[TERM_CYCLES];

    shares[SHARE_RETIRING] = terms[TERM_RETIRED] / slots;
    shares[SHARE_BAD_SPECULATION] = (terms[TERM_ISSUED] - terms[TERM_RETIRED]) / slots;
    shares[SHARE_FRONTEND] = terms[TERM_FRONTEND] / slots;
    shares[SHARE_BACKEND] = terms[TERM_BACKEND] / slots;
    shares[SHARE_SIBLING] = terms[TERM_SIBLING] / slots;
}

static void stalls_formula(UNUSED const struct topdown_model *model, const double *terms,
                           double *shares)
{
    shares[SHARE_FRONTEND] = terms[TERM_FRONTEND] / terms[TERM_CYCLES];
    shares[SHARE_BACKEND] = terms[TERM_BACKEND] / terms[TERM_CYCLES];
}

static void neoverse_formula(const struct topdown_model *model, const double *terms, double *shares)
{
    double slots = model->width * terms[TERM_CYCLES];
    double excess = model->overcounts_stalls ? terms[TERM_CYCLES] : 0;
    double busy = 1 - (terms[TERM_STALLED] - excess) / slots;
    double kept = terms[TERM_RETIRED] / terms[TERM_ISSUED];
    double from_frontend = model->flush_from_frontend * terms[TERM_FLUSHES] / terms[TERM_CYCLES];
    double from_backend = model->flush_from_backend * terms[TERM_FLUSHES] / terms[TERM_CYCLES];

    shares[SHARE_RETIRING] = busy * kept;
    shares[SHARE_BAD_SPECULATION] = busy * (1 - kept) + from_frontend + from_backend;
    shares[SHARE_FRONTEND] = (terms[TERM_FRONTEND] - excess) / slots - from_frontend;
    shares[SHARE_BACKEND] = terms[TERM_BACKEND] / slots - from_backend;
}

static const struct topdown_event skylake_events[TERM_COUNT] = {
    [TERM_CYCLES] = {"CPU_CLK_UNHALTED.THREAD_P", 0x003c},
    [TERM_FRONTEND] = {"IDQ_UOPS_NOT_DELIVERED.CORE", 0x019c},
    [TERM_ISSUED] = {"UOPS_ISSUED.ANY", 0x010e},
    [TERM_RETIRED] = {"UOPS_RETIRED.RETIRE_SLOTS", 0x02c2},
    [TERM_FLUSHES] = {"INT_MISC.RECOVERY_CYCLES", 0x010d},
};

#define INTEL_SLOT_EVENTS                                      \
    [TERM_SLOTS] = {"TOPDOWN.SLOTS_P", 0x01a4},                \
    [TERM_FRONTEND] = {"IDQ_UOPS_NOT_DELIVERED.CORE", 0x019c}, \
    [TERM_BACKEND] = {"TOPDOWN.BACKEND_BOUND_SLOTS", 0x02a4},  \
    [TERM_RETIRED] = {"UOPS_RETIRED.SLOTS", 0x02c2}

static const struct topdown_event ice_lake_events[TERM_COUNT] = {
    INTEL_SLOT_EVENTS,
    [TERM_FLUSHES] = {"INT_MISC.CLEARS_COUNT", 0x0104010d},
    [TERM_DROPPED] = {"INT_MISC.UOP_DROPPING", 0x100d},
};

static const struct topdown_event sapphire_rapids_events[TERM_COUNT] = {
    INTEL_SLOT_EVENTS,
    [TERM_DROPPED] = {"INT_MISC.UOP_DROPPING", 0x10ad},
};

static const struct topdown_event granite_rapids_events[TERM_COUNT] = {INTEL_SLOT_EVENTS};

/* Bits 8 to 11 of AMD's event number go in bits 32 to 35. */
static const struct topdown_event zen_events[TERM_COUNT] = {
    [TERM_CYCLES] = {"ls_not_halted_cyc", 0x0076},
    [TERM_FRONTEND] = {"de_no_dispatch_per_slot.no_ops_from_frontend", 0x1000001a0},
    [TERM_BACKEND] = {"de_no_dispatch_per_slot.backend_stalls", 0x100001ea0},
    [TERM_ISSUED] = {"de_src_op_disp.all", 0x07aa},
    [TERM_RETIRED] = {"ex_ret_ops", 0x00c1},
    [TERM_SIBLING] = {"de_no_dispatch_per_slot.smt_contention", 0x1000060a0},
};

static const struct topdown_event neoverse_n1_events[TERM_COUNT] = {
    [TERM_CYCLES] = {"CPU_CYCLES", 0x11},
    [TERM_FRONTEND] = {"STALL_FRONTEND", 0x23},
    [TERM_BACKEND] = {"STALL_BACKEND", 0x24},
};

#define ARM_SLOT_EVENTS                                                                    \
    [TERM_CYCLES] = {"CPU_CYCLES", 0x11}, [TERM_FRONTEND] = {"STALL_SLOT_FRONTEND", 0x3e}, \
    [TERM_BACKEND] = {"STALL_SLOT_BACKEND", 0x3d}, [TERM_STALLED] = {"STALL_SLOT", 0x3f},  \
    [TERM_ISSUED] = {"OP_SPEC", 0x3b}, [TERM_RETIRED] = {"OP_RETIRED", 0x3a}

static const struct topdown_event neoverse_events[TERM_COUNT] = {
    ARM_SLOT_EVENTS,
    [TERM_FLUSHES] = {"BR_MIS_PRED", 0x10},
};

static const struct topdown_event neoverse_3_events[TERM_COUNT] = {
    ARM_SLOT_EVENTS,
    [TERM_FLUSHES] = {"STALL_FRONTEND_FLUSH", 0x8162},
};

#define PERFORMANCE_CORES "only time on the performance cores is covered"

/* The first that matches is taken. */
static const struct topdown_model models[] = {
    {"Skylake", "GenuineIntel-6-@(4e|5e|55|8e|9e|a5|a6)", skylake_events, skylake_formula,
     .width = 4, .caveat = "slots that a core's other hyperthread used appear as backend bound"},
    {"Ice Lake", "GenuineIntel-6-@(6a|6c|7d|7e|8c|8d|a7)", ice_lake_events, slots_formula,
     .width = 5},
    {"Sapphire Rapids", "GenuineIntel-6-@(8f|cf)", sapphire_rapids_events, slots_formula,
     .caveat = NULL},
    {"Granite Rapids", "GenuineIntel-6-@(ad|ae)", granite_rapids_events, slots_formula,
     .caveat = NULL},
    {"Alder Lake", "GenuineIntel-6-@(97|9a|b7|ba|bf)", sapphire_rapids_events, slots_formula,
     .caveat = PERFORMANCE_CORES},
    {"Meteor Lake and later", "GenuineIntel-6-@(aa|ac|b5|bd|c5|c6|cc)", granite_rapids_events,
     slots_formula, .caveat = PERFORMANCE_CORES},

    {"Zen 4", "AuthenticAMD-25-[16-9a-f]?", zen_events, zen_formula, .width = 6},
    {"Zen 5 and later", "AuthenticAMD-26-*", zen_events, zen_formula, .width = 8},

    {"Neoverse N1", "0x41-0xd0c-*", neoverse_n1_events, stalls_formula,
     .caveat = "these are shares of cycles; the rest needs STALL_SLOT, OP_SPEC and OP_RETIRED, "
               "which this core lacks"},
    {"Neoverse N2", "0x41-0xd49-r0p[0-2]", neoverse_events, neoverse_formula, .width = 5,
     .flush_from_frontend = 1, .flush_from_backend = 3, .overcounts_stalls = true},
    {"Neoverse N2", "0x41-0xd49-*", neoverse_events, neoverse_formula, .width = 5,
     .flush_from_frontend = 1, .flush_from_backend = 3},
    {"Neoverse N3", "0x41-0xd8e-*", neoverse_3_events, neoverse_formula, .width = 5,
     .flush_from_frontend = 1},
    {"Neoverse V1", "0x41-0xd40-*", neoverse_events, neoverse_formula, .width = 8,
     .flush_from_frontend = 4},
    {"Neoverse V2", "0x41-0xd4f-*", neoverse_events, neoverse_formula, .width = 8,
     .flush_from_frontend = 1, .flush_from_backend = 3},
    {"Neoverse V3", "0x41-0xd84-*", neoverse_3_events, neoverse_formula, .width = 10,
     .flush_from_frontend = 1},
};

/* What follows the first "KEY<tabs>: ", or "". */
static const char *field(const char *cpuinfo, const char *key)
{
    for (const char *line = cpuinfo; *line; line = strchrnul(line, '\n'), line += *line != '\0') {
        if (!text_starts_with(line, key))
            continue;

        const char *rest = line + strlen(key) + strspn(line + strlen(key), "\t ");

        if (*rest == ':')
            return rest + 1 + strspn(rest + 1, " ");
    }
    return "";
}

static unsigned long number(const char *cpuinfo, const char *key)
{
    return strtoul(field(cpuinfo, key), NULL, 0);
}

static char *identify(const char *cpuinfo)
{
    const char *vendor = field(cpuinfo, "vendor_id");

    if (*vendor)
        return text_format("%.*s-%lu-%02lx", (int)strcspn(vendor, "\r\n"), vendor,
                           number(cpuinfo, "cpu family"), number(cpuinfo, "model"));
    return text_format("0x%lx-0x%lx-r%lup%lu", number(cpuinfo, "CPU implementer"),
                       number(cpuinfo, "CPU part"), number(cpuinfo, "CPU variant"),
                       number(cpuinfo, "CPU revision"));
}

const struct topdown_model *topdown_model_for(const char *cpuinfo, struct error *error)
{
    AUTO_FREE char *identity = identify(cpuinfo);

    TABLE_EACH (model, models)
        if (fnmatch(model->cpus, identity, FNM_EXTMATCH) == 0)
            return model;
    error_set(error,
              "there is no formula for this CPU (%s), only for Intel's performance cores "
              "since Skylake, AMD since Zen 4, and Arm Neoverse",
              identity);
    return NULL;
}

const struct topdown_model *topdown_model_here(struct error *error)
{
    AUTO_FREE char *cpuinfo = file_read_text(16 * MIB, "/proc/cpuinfo");

    if (!cpuinfo) {
        error_system(error, errno, "cannot read /proc/cpuinfo");
        return NULL;
    }
    return topdown_model_for(cpuinfo, error);
}

bool topdown_event(const struct topdown_model *model, enum topdown_term term, struct event *event)
{
    if (!model->events[term].name)
        return false;
    *event = (struct event){
        .attr = {.type = PERF_TYPE_RAW, .config = model->events[term].code},
        .is_hardware = true,
        .is_rare = term >= TERM_FLUSHES,
        .is_of_one_pmu = true,
    };
    snprintf(event->name, sizeof(event->name), "%s", model->events[term].name);
    return true;
}

void topdown_evaluate(const struct topdown_model *model, const double terms[TERM_COUNT],
                      double shares[SHARE_COUNT])
{
    double used[TERM_COUNT];

    for (int term = 0; term < TERM_COUNT; term++)
        used[term] = model->events[term].name ? terms[term] : 0;
    for (int share = 0; share < SHARE_COUNT; share++)
        shares[share] = NAN;
    model->formula(model, used, shares);
    /* Counters that took turns saw different moments, so a share can come out beyond its range. */
    for (int share = 0; share < SHARE_COUNT; share++)
        shares[share] = isfinite(shares[share]) ? fmin(fmax(shares[share], 0), 1) : NAN;
}

bool topdown_gives(const struct topdown_model *model, enum topdown_share share)
{
    double terms[TERM_COUNT], shares[SHARE_COUNT];

    for (int term = 0; term < TERM_COUNT; term++)
        terms[term] = 1;
    topdown_evaluate(model, terms, shares);
    return !isnan(shares[share]);
}
