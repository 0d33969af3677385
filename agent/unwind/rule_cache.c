#include "agent/unwind/rule_cache.h"

#include "agent/elf/plt.h"
#include "agent/unwind/insn_unwind.h"
#include "common/text.h"

#define ENTRY_CODE_SIZE 96 /* the dynamic linker's, which has no table, is the longest */
#define FUNCTION_ALIGNMENT 16
#define CLONE_RETURN_SIZE 8

enum first_kind {
    FIRST_NOT,
    FIRST_MAIN,
    FIRST_STARTER
};

static bool keeps_frame_record(struct module *module, struct range code)
{
    uint64_t middle = code.start + (code.end - code.start) / 2;

    /* Either place could be in a prologue or an epilogue. */
    return rule_for((struct frame){module, middle}, false).has_frame_record ||
           rule_for((struct frame){module, MIN(code.start + 16, middle)}, false).has_frame_record;
}

static enum call_kind call_kind_of(struct frame frame, struct elf_file *file)
{
    struct instruction call = insn_call_before(file, frame.address + 1);
    struct frame_entry callee;

    if (call.flow != FLOW_CALL) {
        enum rule_kind kind = rule_for(frame, true).kind;

        /* These return addresses are put in place without a call. */
        return kind == RULE_SIGNAL        ? CALL_DIRECT
               : kind == RULE_FAKE_RETURN ? CALL_FAKED
                                          : CALL_NONE;
    }
    if (!call.target)
        return CALL_INDIRECT;
    if (plt_holds(file, call.target) ||
        !binary_find_frame_entry(frame.module->binary, call.target, &callee))
        return CALL_DIRECT;
    return keeps_frame_record(frame.module, callee.code) ? CALL_TO_FRAMED : CALL_TO_TABLED;
}

static uint8_t reach_of_call(struct frame frame, struct elf_file *file, struct reach *reach)
{
    struct frame target = {frame.module, insn_call_before(file, frame.address + 1).target};

    return target.address ? reach_trace(target, frame.address, reach) : REACHES_ANYWHERE;
}

static bool table_is_sound(struct code_site site, struct elf_file *file)
{
    uint64_t address = site.frame.address + site.is_call;
    struct rule rule = rule_for(site.frame, site.is_call);
    struct rule traced = insn_trace_to_return(file, address, site.is_call);
    struct frame_entry entry;

    if (rule.kind != RULE_OFFSETS || rule.base != REGISTER_SP)
        return rule.kind != RULE_NONE;
    if (traced.kind == RULE_OFFSETS && traced.base == rule.base &&
        traced.cfa_offset == rule.cfa_offset)
        return traced.return_offset == rule.return_offset;
    if (!binary_find_frame_entry(site.frame.module->binary, site.frame.address, &entry))
        return true; /* it is Go's */
    /* A fiber's first function often has no return to trace to. */
    return insn_stack_growth(file, (struct range){entry.code.start, address}) + CALL_PUSHES ==
           rule.cfa_offset;
}

static bool is_named(struct binary *binary, uint64_t address, const char *const *names)
{
    const char *name = binary_name(binary, address);

    while (name && *names && !text_equal(name, *names))
        names++;
    return name && *names;
}

#define IS_NAMED(binary, address, ...) \
    is_named(binary, address, (const char *const[]){__VA_ARGS__, NULL})

/* A stripped libc has no names for the functions that call main() and a thread's own function. */
static bool is_unnamed_starter(struct binary *binary, struct elf_file *file, uint64_t address)
{
    struct instruction call = insn_call_before(file, address + 1);
    struct frame_entry entry;

    if (call.flow != FLOW_CALL || call.target)
        return false;
    if (IS_NAMED(binary, insn_call_after(file, address + 1), "exit", "pthread_exit"))
        return true;
    /* glibc's start_thread() goes on for longer, but comes just before pthread_create(). */
    return binary_find_frame_entry(binary, address, &entry) &&
           IS_NAMED(binary, roundup(entry.code.end, FUNCTION_ALIGNMENT), "pthread_create");
}

/* A new thread begins in glibc's clone(), in a few instructions between two tables. */
static bool is_before_thread_start(struct code_site site)
{
    struct frame ahead = {site.frame.module, site.frame.address + CLONE_RETURN_SIZE};

    return !site.is_call && rule_for(site.frame, false).kind == RULE_NONE &&
           rule_for(ahead, false).kind == RULE_OUTERMOST;
}

static enum first_kind first_kind_of(struct code_site site, struct elf_file *file)
{
    struct binary *binary = site.frame.module->binary;
    uint64_t address = site.frame.address;

    if (IS_NAMED(binary, address, "main", "runtime.main"))
        return FIRST_MAIN;
    if ((file->header.e_entry && address - file->header.e_entry < ENTRY_CODE_SIZE) ||
        IS_NAMED(binary, address, "start_thread", "__libc_start_call_main", "__libc_start_main",
                 "__clone") ||
        is_before_thread_start(site) ||
        (site.is_call && elf_file_is_native(file) && is_unnamed_starter(binary, file, address)))
        return FIRST_STARTER;
    return FIRST_NOT;
}

static bool sets_frame_pointer(struct frame frame, struct elf_file *file)
{
    struct go_function function;

    return binary_find_go_function(frame.module->binary, frame.address, &function) ||
           insn_sets_frame_pointer(file, frame.address);
}

void site_work_out(struct code_site site, enum site_question question, struct site_slot *slot)
{
    struct elf_file *file = module_elf(site.frame.module);
    bool is_readable = file && elf_file_is_native(file);

    switch (question) {
    case ASK_RULE:
        slot->rule = rule_for(site.frame, site.is_call);
        break;
    case ASK_TRACED_RULE:
        if (is_readable)
            slot->rule =
                insn_trace_to_return(file, site.frame.address + site.is_call, site.is_call);
        break;
    case ASK_PROLOGUE_RULE:
        if (is_readable)
            slot->rule = insn_trace_from_start(
                file,
                (struct range){binary_function_start(site.frame.module->binary, site.frame.address),
                               site.frame.address});
        break;
    case ASK_CALL_KIND:
        slot->answer = is_readable ? call_kind_of(site.frame, file) : CALL_UNREADABLE;
        break;
    case ASK_CALL_TARGET:
        slot->target = is_readable ? insn_call_before(file, site.frame.address + 1).target : 0;
        break;
    case ASK_REACH:
        slot->answer =
            is_readable ? reach_of_call(site.frame, file, &slot->reach) : REACHES_ANYWHERE;
        break;
    case ASK_TABLE_IS_SOUND:
        slot->answer = is_readable && table_is_sound(site, file);
        break;
    case ASK_LEADS_TO_TRAP:
        slot->answer = is_readable && insn_leads_to_trap(file, site.frame.address + 1);
        break;
    case ASK_SETS_FP:
        slot->answer = is_readable && sets_frame_pointer(site.frame, file);
        break;
    case ASK_FIRST_KIND:
        slot->answer = file ? first_kind_of(site, file) : FIRST_NOT;
        break;
    }
}

enum call_kind site_call_kind(struct rule_cache *cache, struct code_site site)
{
    if (site.frame.module->binary)
        return site_ask(cache, site, ASK_CALL_KIND)->answer;
    return frame_is_unmapped(site.frame) ? CALL_NONE : CALL_UNREADABLE;
}

static bool reaches(const struct site_slot *call, struct code_site caller, struct code_site callee)
{
    return caller.frame.module == callee.frame.module &&
           reach_holds(&call->reach, (int64_t)(callee.frame.address - caller.frame.address));
}

bool site_may_lead_to(struct rule_cache *cache, struct code_site caller, struct code_site callee)
{
    if (!caller.frame.module->binary)
        return true;

    const struct site_slot *call = site_ask(cache, caller, ASK_REACH);

    return call->answer || reaches(call, caller, callee);
}

enum call_fit site_call_fit(struct rule_cache *cache, struct code_site caller,
                            struct code_site callee)
{
    if (!caller.frame.module->binary)
        return FIT_POSSIBLE;

    const struct site_slot *call = site_ask(cache, caller, ASK_REACH);
    bool is_in_other_file =
        callee.frame.module->binary && callee.frame.module != caller.frame.module;

    if (reaches(call, caller, callee))
        return FIT_SURE;
    return call->answer & REACHES_ANYWHERE || (call->answer && is_in_other_file) ? FIT_POSSIBLE
                                                                                 : FIT_NONE;
}

bool site_table_is_sound(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary && site_ask(cache, site, ASK_TABLE_IS_SOUND)->answer;
}

bool site_keeps_frame_pointer(struct rule_cache *cache, struct code_site site, struct rule rule)
{
    return rule.has_frame_record && (rule.kind != RULE_OFFSETS || rule.base == REGISTER_FP ||
                                     site_ask(cache, site, ASK_SETS_FP)->answer);
}

bool site_is_first(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary && site_ask(cache, site, ASK_FIRST_KIND)->answer != FIRST_NOT;
}

bool site_is_starter(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary &&
           site_ask(cache, site, ASK_FIRST_KIND)->answer == FIRST_STARTER;
}
