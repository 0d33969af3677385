#include "agent/unwind/rule_cache.h"

#include "agent/elf/plt.h"
#include "agent/unwind/insn_unwind.h"
#include "common/text.h"

#define ENTRY_CODE_SIZE 96 /* the dynamic linker's, which has no table, is the longest */
#define FUNCTION_ALIGNMENT 16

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
        return kind == RULE_SIGNAL || kind == RULE_FAKE_RETURN ? CALL_DIRECT : CALL_NONE;
    }
    if (!call.target)
        return CALL_INDIRECT;
    if (plt_holds(file, call.target) ||
        !binary_find_frame_entry(frame.module->binary, call.target, &callee))
        return CALL_DIRECT;
    return keeps_frame_record(frame.module, callee.code) ? CALL_TO_FRAMED : CALL_TO_TABLED;
}

static struct range reach_of_call(struct frame frame, struct elf_file *file)
{
    uint64_t target = insn_call_before(file, frame.address + 1).target;

    return target ? insn_trace_reach(file, target) : ANYWHERE;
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

static bool is_first(struct code_site site, struct elf_file *file)
{
    struct binary *binary = site.frame.module->binary;
    uint64_t address = site.frame.address;

    return (file->header.e_entry && address - file->header.e_entry < ENTRY_CODE_SIZE) ||
           IS_NAMED(binary, address, "main", "start_thread", "__libc_start_call_main",
                    "__libc_start_main", "__clone", "runtime.main") ||
           (site.is_call && elf_file_is_native(file) && is_unnamed_starter(binary, file, address));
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
    case ASK_CALL_KIND:
        slot->answer = is_readable ? call_kind_of(site.frame, file) : CALL_UNREADABLE;
        break;
    case ASK_REACH:
        slot->reach = is_readable ? reach_of_call(site.frame, file) : ANYWHERE;
        break;
    case ASK_SETS_FP:
        slot->answer = is_readable && sets_frame_pointer(site.frame, file);
        break;
    case ASK_IS_FIRST:
        slot->answer = file && is_first(site, file);
        break;
    }
}

enum call_kind site_call_kind(struct rule_cache *cache, struct code_site site)
{
    if (site.frame.module->binary)
        return site_ask(cache, site, ASK_CALL_KIND)->answer;
    return frame_is_unmapped(site.frame) ? CALL_NONE : CALL_UNREADABLE;
}

bool site_may_lead_to(struct rule_cache *cache, struct code_site caller, struct code_site callee)
{
    struct range reach =
        caller.frame.module->binary ? site_ask(cache, caller, ASK_REACH)->reach : ANYWHERE;

    return reach.end == ANYWHERE.end ||
           (caller.frame.module == callee.frame.module && range_holds(reach, callee.frame.address));
}

bool site_keeps_frame_pointer(struct rule_cache *cache, struct code_site site, struct rule rule)
{
    return rule.has_frame_record && (rule.kind != RULE_OFFSETS || rule.base == REGISTER_FP ||
                                     site_ask(cache, site, ASK_SETS_FP)->answer);
}

bool site_is_first(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary && site_ask(cache, site, ASK_IS_FIRST)->answer;
}
