/*
 * Totals come from the tree of stacks, not from walking each sample's frames: a function's total is
 * the sum of the subtrees under its outermost calls. So the work does not grow with depth.
 */
#include "report/tally.h"

#include "common/intern.h"
#include "common/map.h"

#include <string.h>

#define NONE UINT32_MAX

/* One for each of the profile's stacks. */
struct node {
    uint32_t code;
    uint32_t first_callee, next_sibling; /* 0 if there is none */
    bool is_outermost;                   /* no caller has the same code */
    bool is_visited;
    struct amount subtree;
};

struct tallying {
    const struct view *view;
    struct profile *profile;
    struct node *nodes;
    ARRAY(uint32_t) visited;
    struct intern code_numbers;
    ARRAY(struct code) codes;
    uint32_t *row_numbers; /* by code, in the group at hand; stale ones point at other code */
};

static void add_amount(struct amount *sum, struct amount more)
{
    for (int side = 0; side < SIDES; side++)
        sum->weights[side] += more.weights[side];
    sum->count += more.count;
}

static struct amount amount_of(const struct view *view, const struct profile_sample *sample)
{
    struct amount amount = {.count = sample->count};

    amount.weights[view_side(view, sample)] = sample->weight;
    return amount;
}

static uint64_t ranked_weight(const struct view *view, struct amount amount)
{
    return amount.weights[SIDE_MAIN] + (view->off_cpu ? amount.weights[SIDE_OTHER] : 0);
}

double amount_share(const struct view *view, struct amount part, struct amount whole)
{
    uint64_t all = ranked_weight(view, whole);

    return all ? (double)ranked_weight(view, part) / (double)all : 0;
}

static struct owner owner_of(const struct view *view, const struct profile_thread *thread)
{
    const struct profile_process *process = &view->profile->processes.items[thread->process];
    const struct profile_guest *guest = &view->profile->guests.items[process->guest];
    struct owner owner = {0};

    if (view->key.fields & FIELD_LABEL)
        owner.label = profile_label(guest, view->key.label);
    if (view->key.fields & FIELD_HOST && *guest->host)
        owner.label = guest->host;
    if (view->key.fields & FIELD_GUEST)
        owner.guest = guest->name;
    if (view->key.fields & FIELD_PROCESS) {
        owner.process = process->name;
        owner.process_start = process->start;
        owner.pid = process->pid;
    }
    if (view->key.fields & FIELD_THREAD) {
        owner.thread = thread->name;
        owner.tid = thread->tid;
    }
    return owner;
}

/* Code goes by the name that is shown, which several symbols can share. */
static uint32_t number_code(struct tallying *tallying, struct code code)
{
    uintptr_t key[] = {(uintptr_t)code.function, (uintptr_t)code.module};
    bool is_new;
    uint32_t number = intern_add(&tallying->code_numbers, key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&tallying->codes, code);
    return number;
}

static uint32_t number_function(struct tallying *tallying, uint32_t number)
{
    const struct profile_function *function = &tallying->profile->functions.items[number];
    struct code code = {.module = function->module_name, .is_kernel = function->is_kernel};

    if (tallying->view->key.fields & FIELD_FUNCTION)
        code.function = profile_function_name(tallying->profile, number);
    return number_code(tallying, code);
}

static void build_tree(struct tallying *tallying)
{
    struct profile *profile = tallying->profile;
    AUTO_FREE bool *is_reached = view_reached_stacks(tallying->view);
    /* Code 0 is that of the stacks without frames, and so also stands for "not yet numbered". */
    AUTO_FREE uint32_t *codes = allocate(profile->functions.count, sizeof(*codes));
    const char *unknown = profile_text(profile, "[unknown]");
    bool has_functions = tallying->view->key.fields & FIELD_FUNCTION;

    number_code(tallying, (struct code){has_functions ? unknown : NULL, unknown, false});
    tallying->nodes = allocate(profile->stacks.count, sizeof(*tallying->nodes));
    for (uint32_t stack = STACK_FIRST; stack < profile->stacks.count; stack++) {
        struct node *node = &tallying->nodes[stack];
        struct node *caller = &tallying->nodes[profile->stacks.items[stack].caller];
        uint32_t function = profile->frames.items[profile->stacks.items[stack].frame].function;

        if (!is_reached[stack])
            continue;
        if (!codes[function])
            codes[function] = number_function(tallying, function);
        node->code = codes[function];
        node->next_sibling = caller->first_callee;
        caller->first_callee = stack;
    }
}

static void mark_outermost(struct tallying *tallying, uint32_t root)
{
    AUTO_FREE uint32_t *open_calls = allocate(tallying->codes.count, sizeof(*open_calls));
    struct node *nodes = tallying->nodes;

    for (uint32_t at = nodes[root].first_callee; at >= STACK_FIRST;) {
        nodes[at].is_outermost = open_calls[nodes[at].code]++ == 0;

        uint32_t next = nodes[at].first_callee;

        for (; !next && at >= STACK_FIRST; at = tallying->profile->stacks.items[at].caller) {
            open_calls[nodes[at].code]--;
            next = nodes[at].next_sibling;
        }
        at = next;
    }
}

static struct row *row_of(struct tallying *tallying, struct group *group, uint32_t stack)
{
    const struct code *code = &tallying->codes.items[tallying->nodes[stack].code];
    uint32_t *number = &tallying->row_numbers[tallying->nodes[stack].code];
    struct row *row = *number < group->rows.count ? &group->rows.items[*number] : NULL;

    if (row && row->code.function == code->function && row->code.module == code->module)
        return row;
    *number = group->rows.count;
    ARRAY_PUSH(&group->rows, (struct row){.code = *code});
    return &group->rows.items[*number];
}

/* Every wait ends in the scheduler, so it is charged to the code that entered the kernel. */
static uint32_t charged_stack(const struct tallying *tallying, uint32_t stack)
{
    if (tallying->view->off_cpu)
        for (uint32_t at = stack; at >= STACK_FIRST;
             at = tallying->profile->stacks.items[at].caller)
            if (!tallying->codes.items[tallying->nodes[at].code].is_kernel)
                return at;
    return stack;
}

/* Lists the stack, and those of its callers that are new, so that callers come first. */
static void visit(struct tallying *tallying, uint32_t stack)
{
    size_t first = tallying->visited.count;

    for (; stack >= STACK_FIRST && !tallying->nodes[stack].is_visited;
         stack = tallying->profile->stacks.items[stack].caller) {
        tallying->nodes[stack].is_visited = true;
        ARRAY_PUSH(&tallying->visited, stack);
    }
    for (size_t end = tallying->visited.count; first + 1 < end; first++) {
        uint32_t outer = tallying->visited.items[--end];

        tallying->visited.items[end] = tallying->visited.items[first];
        tallying->visited.items[first] = outer;
    }
}

static void add_self(struct tallying *tallying, struct group *group,
                     const struct profile_sample *sample)
{
    struct amount amount = amount_of(tallying->view, sample);
    struct row *row = row_of(tallying, group, charged_stack(tallying, sample->stack));

    add_amount(&row->self, amount);
    add_amount(sample->stack < STACK_FIRST ? &row->total : &tallying->nodes[sample->stack].subtree,
               amount);
    visit(tallying, sample->stack);
}

/* Leaves the tree clean for the next group. */
static void add_totals(struct tallying *tallying, struct group *group)
{
    while (tallying->visited.count) {
        uint32_t stack = tallying->visited.items[--tallying->visited.count];
        struct node *node = &tallying->nodes[stack];

        if (node->is_outermost)
            add_amount(&row_of(tallying, group, stack)->total, node->subtree);
        add_amount(&tallying->nodes[tallying->profile->stacks.items[stack].caller].subtree,
                   node->subtree);
        node->subtree = (struct amount){0};
        node->is_visited = false;
    }
}

static int compare_amounts(const struct view *view, struct amount one, struct amount other)
{
    return COMPARE(ranked_weight(view, other), ranked_weight(view, one))
               ?: COMPARE(other.weights[SIDE_OTHER], one.weights[SIDE_OTHER]);
}

static int compare_names(const char *one, const char *other)
{
    return one == other ? 0 : strcmp(one ?: "", other ?: "");
}

/* Ties go by name, so that the order does not depend on how the profile was loaded. */
static int compare_rows(const void *one, const void *other, void *view)
{
    const struct row *a = one, *b = other;
    int order = compare_amounts(view, a->self, b->self);

    order = order ?: compare_amounts(view, a->total, b->total);
    order = order ?: compare_names(a->code.function, b->code.function);
    return order ?: compare_names(a->code.module, b->code.module);
}

static int compare_groups(const void *one, const void *other, void *view)
{
    const struct group *a = one, *b = other;
    int order = compare_amounts(view, a->amount, b->amount);

    order = order ?: compare_names(a->owner.label, b->owner.label);
    order = order ?: compare_names(a->owner.guest, b->owner.guest);
    order = order ?: COMPARE(a->owner.pid, b->owner.pid);
    order = order ?: COMPARE(a->owner.process_start, b->owner.process_start);
    order = order ?: compare_names(a->owner.process, b->owner.process);
    order = order ?: COMPARE(a->owner.tid, b->owner.tid);
    return order ?: compare_names(a->owner.thread, b->owner.thread);
}

/* Each group's samples, as a chain through their numbers. */
struct chains {
    ARRAY(uint32_t) first; /* by group */
    uint32_t *next;        /* by sample */
};

static struct chains gather_groups(const struct view *view, struct tally *tally)
{
    struct profile *profile = view->profile;
    struct chains chains = {.next = allocate(profile->samples.count, sizeof(*chains.next))};
    AUTO_FREE uint32_t *groups = allocate(profile->threads.count, sizeof(*groups));
    AUTO(intern) struct intern owners = {0};

    memset(groups, 0xff, profile->threads.count * sizeof(*groups));
    for (uint32_t i = 0; i < profile->samples.count; i++) {
        const struct profile_sample *sample = &profile->samples.items[i];
        uint32_t *group = &groups[sample->thread];

        if (view_side(view, sample) >= SIDES)
            continue;
        if (*group == NONE) {
            struct owner owner = owner_of(view, &profile->threads.items[sample->thread]);

            *group = intern_add(&owners, &owner, sizeof(owner), NULL);
            if (*group == tally->groups.count) {
                ARRAY_PUSH(&tally->groups, (struct group){.owner = owner});
                ARRAY_PUSH(&chains.first, NONE);
            }
        }
        add_amount(&tally->groups.items[*group].amount, amount_of(view, sample));
        add_amount(&tally->amount, amount_of(view, sample));
        chains.next[i] = chains.first.items[*group];
        chains.first.items[*group] = i;
    }
    return chains;
}

static void fill_rows(const struct view *view, struct tally *tally, const struct chains *chains)
{
    struct tallying tallying = {.view = view, .profile = view->profile};

    build_tree(&tallying);
    mark_outermost(&tallying, STACK_WHOLE);
    mark_outermost(&tallying, STACK_TRUNCATED);
    tallying.row_numbers = allocate(tallying.codes.count, sizeof(*tallying.row_numbers));
    for (size_t i = 0; i < tally->groups.count; i++) {
        struct group *group = &tally->groups.items[i];

        for (uint32_t at = chains->first.items[i]; at != NONE; at = chains->next[at])
            add_self(&tallying, group, &view->profile->samples.items[at]);
        add_totals(&tallying, group);
        if (group->rows.count)
            qsort_r(group->rows.items, group->rows.count, sizeof(struct row), compare_rows,
                    (void *)view);
    }
    free(tallying.nodes);
    free(tallying.row_numbers);
    ARRAY_RELEASE(&tallying.visited);
    ARRAY_RELEASE(&tallying.codes);
    intern_release(&tallying.code_numbers);
}

/* Among guests, one that was silent or has no agent still has a row. */
static void add_silent_guests(const struct profile *profile, struct tally *tally)
{
    AUTO(map) struct map listed = {0};

    ARRAY_EACH (group, &tally->groups)
        map_put(&listed, (uintptr_t)group->owner.guest, tally);
    ARRAY_EACH (guest, &profile->guests) {
        if (guest->rejection || map_get(&listed, (uintptr_t)guest->name))
            continue;
        map_put(&listed, (uintptr_t)guest->name, tally);
        ARRAY_PUSH(&tally->groups, (struct group){.owner.guest = guest->name});
    }
}

struct tally tally_of(const struct view *view)
{
    struct tally tally = {0};
    struct chains chains = gather_groups(view, &tally);

    if (view->key.fields & CODE_FIELDS)
        fill_rows(view, &tally, &chains);
    if (view->key.fields == FIELD_GUEST)
        add_silent_guests(view->profile, &tally);
    if (tally.groups.count)
        qsort_r(tally.groups.items, tally.groups.count, sizeof(struct group), compare_groups,
                (void *)view);
    ARRAY_RELEASE(&chains.first);
    free(chains.next);
    return tally;
}

void tally_release(struct tally *tally)
{
    ARRAY_EACH (group, &tally->groups)
        ARRAY_RELEASE(&group->rows);
    ARRAY_RELEASE(&tally->groups);
}
