/* What is known of each place in the code that a walk has passed, worked out once. */
#pragma once

#include "agent/symbols/module_internal.h"
#include "agent/unwind/reach.h"
#include "agent/unwind/rule.h"

#define RULE_CACHE_BITS 13

/* What lies just before a return address. */
enum call_kind {
    CALL_NONE,       /* so it is no return address */
    CALL_UNREADABLE, /* the code is a JIT's, or its file is not to be had */
    CALL_FAKED,      /* no call either, but a function's start, such as makecontext() returns to */
    CALL_INDIRECT,
    CALL_DIRECT,
    CALL_TO_TABLED, /* direct, to a function that has a table */
    CALL_TO_FRAMED, /* direct, to one whose table shows a frame pointer */
};

/* How well a call explains that some function is running. */
enum call_fit {
    FIT_NONE,
    FIT_POSSIBLE, /* it goes through a pointer, or to another file */
    FIT_SURE,
};

struct code_site {
    struct frame frame;
    bool is_call; /* the frame's address is one less than a return address */
};

/* Keyed by module rather than process, so that all share libc's and dlopen() flushes nothing. */
struct site_slot {
    uint64_t address;
    uint32_t serial;
    uint8_t question;
    uint8_t answer; /* for the questions that no rule answers */
    union {
        struct rule rule;
        struct reach reach; /* from the address */
        uint64_t target;
    };
};

/* It starts as all zeros. */
struct rule_cache {
    struct site_slot slots[1 << RULE_CACHE_BITS];
};

enum site_question {
    ASK_RULE,
    ASK_TRACED_RULE,
    ASK_PROLOGUE_RULE,
    ASK_CALL_KIND,
    ASK_CALL_TARGET,
    ASK_REACH,
    ASK_SETS_FP,
    ASK_TABLE_IS_SOUND,
    ASK_LEADS_TO_TRAP,
    ASK_FIRST_KIND
};

void site_work_out(struct code_site site, enum site_question question, struct site_slot *slot);

/* The slot lasts until the next question. If it is new, the caller fills in the answer. */
static inline struct site_slot *site_find_slot(struct rule_cache *cache, struct code_site site,
                                               enum site_question question, bool *is_new)
{
    uint32_t serial = site.frame.module->serial;
    uint8_t tag = question << 1 | site.is_call;
    uint64_t key = site.frame.address ^ (uint64_t)serial << 32 ^ (uint64_t)tag << 28;
    struct site_slot *slot = &cache->slots[key * 0x9e3779b97f4a7c15U >> (64 - RULE_CACHE_BITS)];

    *is_new =
        slot->address != site.frame.address || slot->serial != serial || slot->question != tag;
    if (*is_new)
        *slot = (struct site_slot){site.frame.address, serial, .question = tag};
    return slot;
}

/* For a site in a file. */
static inline const struct site_slot *site_ask(struct rule_cache *cache, struct code_site site,
                                               enum site_question question)
{
    bool is_new;
    struct site_slot *slot = site_find_slot(cache, site, question, &is_new);

    if (is_new)
        site_work_out(site, question, slot);
    return slot;
}

/* A JIT has very many addresses, so without a jitdump file they stay out of the cache. */
static inline struct rule site_rule(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary || site.frame.module->jitdumps[0]
               ? site_ask(cache, site, ASK_RULE)->rule
               : (struct rule){0};
}

static inline struct rule site_traced_rule(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary ? site_ask(cache, site, ASK_TRACED_RULE)->rule
                                     : (struct rule){0};
}

static inline struct rule site_prologue_rule(struct rule_cache *cache, struct code_site site)
{
    return site.frame.module->binary ? site_ask(cache, site, ASK_PROLOGUE_RULE)->rule
                                     : (struct rule){0};
}

enum call_kind site_call_kind(struct rule_cache *cache, struct code_site site);
/* False if the call at `caller` cannot have led to `callee`, as with an old return address. */
bool site_may_lead_to(struct rule_cache *cache, struct code_site caller, struct code_site callee);
/* The same, but it also rules out what is merely not impossible. */
enum call_fit site_call_fit(struct rule_cache *cache, struct code_site caller,
                            struct code_site callee);
/* Whether the function's instructions bear out its table, as hand-written ones may not. */
bool site_table_is_sound(struct rule_cache *cache, struct code_site site);
/* Whether the frame pointer points to the record that the site's `rule` says is saved. */
bool site_keeps_frame_pointer(struct rule_cache *cache, struct code_site site, struct rule rule);
/* Whether it is in a function that a thread begins with, although no table says so. */
bool site_is_first(struct rule_cache *cache, struct code_site site);
/* Whether it is in one of those that comes before main(). */
bool site_is_starter(struct rule_cache *cache, struct code_site site);
