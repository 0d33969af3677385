/*
 * Totals come from the tree of stacks, not from walking each sample's frames: a function's total is
 * the sum of the subtrees under its outermost calls. So the work does not grow with depth.
 */
#include "report/analysis/aggregate.h"

#include "common/intern.h"
#include "common/map.h"

#include <string.h>

#define NONE UINT32_MAX

/* One for each of the profile's stacks. */
struct aggregate_node {
    uint32_t code;
    uint32_t first_callee, next_sibling; /* 0 if there is none */
    bool is_outermost;                   /* no caller has the same code */
    bool is_visited;
    struct amount subtree;
};

struct aggregation {
    const struct view *view;
    struct profile *profile;
    struct aggregate_node *nodes;
    ARRAY(uint32_t) visited;
    struct intern code_numbers;
    ARRAY(struct code) codes;
    uint32_t *row_numbers; /* by code, in the group at hand; stale ones point at other code */
};

/* Code goes by the name that is shown, which several symbols can share. */
static uint32_t number_code(struct aggregation *aggregation, struct code code)
{
    uintptr_t key[] = {(uintptr_t)code.function, (uintptr_t)code.module, (uintptr_t)code.file,
                       code.line};
    bool is_new;
    uint32_t number = intern_add(&aggregation->code_numbers, key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&aggregation->codes, code);
    return number;
}

static void build_tree(struct aggregation *aggregation)
{
    struct profile *profile = aggregation->profile;
    AUTO_FREE bool *is_reached = view_reached_stacks(aggregation->view);
    /* Code 0 is that of the stacks without frames, and so also stands for "not yet numbered". */
    AUTO_FREE uint32_t *codes = allocate(profile->frames.count, sizeof(*codes));
    const char *unknown = profile_text(profile, UNKNOWN_FRAME);
    unsigned fields = aggregation->view->key.fields;

    number_code(aggregation,
                (struct code){fields & FIELD_FUNCTION ? unknown : NULL, .module = unknown});
    aggregation->nodes = allocate(profile->stacks.count, sizeof(*aggregation->nodes));
    for (uint32_t stack = STACK_FIRST; stack < profile->stacks.count; stack++) {
        struct aggregate_node *node = &aggregation->nodes[stack];
        struct aggregate_node *caller = &aggregation->nodes[profile->stacks.items[stack].caller];
        uint32_t *code = &codes[profile->stacks.items[stack].frame];

        if (!is_reached[stack])
            continue;
        *code = *code ?: number_code(aggregation, code_of(profile, stack, fields));
        node->code = *code;
        node->next_sibling = caller->first_callee;
        caller->first_callee = stack;
    }
}

static void mark_outermost(struct aggregation *aggregation, uint32_t root)
{
    AUTO_FREE uint32_t *open_calls = allocate(aggregation->codes.count, sizeof(*open_calls));
    struct aggregate_node *nodes = aggregation->nodes;

    for (uint32_t at = nodes[root].first_callee; at >= STACK_FIRST;) {
        nodes[at].is_outermost = open_calls[nodes[at].code]++ == 0;

        uint32_t next = nodes[at].first_callee;

        for (; !next && at >= STACK_FIRST; at = aggregation->profile->stacks.items[at].caller) {
            open_calls[nodes[at].code]--;
            next = nodes[at].next_sibling;
        }
        at = next;
    }
}

static struct aggregate_row *row_of(struct aggregation *aggregation, struct aggregate_group *group,
                                    uint32_t stack)
{
    const struct code *code = &aggregation->codes.items[aggregation->nodes[stack].code];
    uint32_t *number = &aggregation->row_numbers[aggregation->nodes[stack].code];

    if (*number >= group->rows.count || code_order(&group->rows.items[*number].code, code) != 0) {
        *number = group->rows.count;
        ARRAY_PUSH(&group->rows, (struct aggregate_row){.code = *code});
    }
    return &group->rows.items[*number];
}

/* Lists the stack, and those of its callers that are new, so that callers come first. */
static void visit(struct aggregation *aggregation, uint32_t stack)
{
    size_t first = aggregation->visited.count;

    for (; stack >= STACK_FIRST && !aggregation->nodes[stack].is_visited;
         stack = aggregation->profile->stacks.items[stack].caller) {
        aggregation->nodes[stack].is_visited = true;
        ARRAY_PUSH(&aggregation->visited, stack);
    }
    for (size_t end = aggregation->visited.count; first + 1 < end; first++) {
        uint32_t outer = aggregation->visited.items[--end];

        aggregation->visited.items[end] = aggregation->visited.items[first];
        aggregation->visited.items[first] = outer;
    }
}

static void add_self(struct aggregation *aggregation, struct aggregate_group *group,
                     const struct profile_sample *sample)
{
    struct amount amount = amount_of(aggregation->view, sample);
    struct aggregate_row *row =
        row_of(aggregation, group, owning_stack(aggregation->profile, sample->kind, sample->stack));

    amount_add(&row->self, amount);
    amount_add(sample->stack < STACK_FIRST ? &row->total
                                           : &aggregation->nodes[sample->stack].subtree,
               amount);
    visit(aggregation, sample->stack);
}

/* Leaves the tree clean for the next group. */
static void add_totals(struct aggregation *aggregation, struct aggregate_group *group)
{
    while (aggregation->visited.count) {
        uint32_t stack = aggregation->visited.items[--aggregation->visited.count];
        struct aggregate_node *node = &aggregation->nodes[stack];

        if (node->is_outermost)
            amount_add(&row_of(aggregation, group, stack)->total, node->subtree);
        amount_add(&aggregation->nodes[aggregation->profile->stacks.items[stack].caller].subtree,
                   node->subtree);
        node->subtree = (struct amount){0};
        node->is_visited = false;
    }
}

static int compare_rows(const void *one, const void *other, void *view)
{
    const struct aggregate_row *a = one, *b = other;
    int order = amount_order(view, a->self, b->self);

    order = order ?: amount_order(view, a->total, b->total);
    return order ?: code_order(&a->code, &b->code);
}

static int compare_groups(const void *one, const void *other, void *view)
{
    const struct aggregate_group *a = one, *b = other;

    return COMPARE(a->owner.is_uncontended, b->owner.is_uncontended) ?: amount_order(view, a->amount, b->amount) ?: owner_order(&a->owner, &b->owner);
}

/* Each group's samples, as a chain through their numbers. */
struct chains {
    uint32_t *first; /* by group, of which there are no more than threads */
    uint32_t *next;  /* by sample */
};

static void add_member(struct intern *members, struct aggregate_group *group,
                       const struct profile *profile, const struct profile_sample *sample)
{
    const struct profile_process *process =
        &profile->processes.items[profile->threads.items[sample->thread].process];
    uint64_t key[] = {group->number, (uintptr_t)profile_guest_of(profile, sample)->name,
                      process->pid, process->start};
    bool is_new;

    intern_add(members, key, sizeof(key), &is_new);
    if (is_new && group->processes.count++ < FEW_PROCESSES)
        group->processes.pids[group->processes.count - 1] = process->pid;
}

static struct chains gather_groups(const struct view *view, struct aggregate *aggregate)
{
    struct profile *profile = view->profile;
    struct chains chains = {allocate(profile->threads.count, sizeof(*chains.first)),
                            allocate(profile->samples.count, sizeof(*chains.next))};
    uint32_t *groups = aggregate->group_places = allocate(profile->threads.count, sizeof(*groups));
    AUTO(intern) struct intern owners = {0};
    AUTO(intern) struct intern members = {0};

    memset(groups, 0xff, profile->threads.count * sizeof(*groups));
    for (uint32_t i = 0; i < profile->samples.count; i++) {
        const struct profile_sample *sample = &profile->samples.items[i];
        uint32_t *group = &groups[sample->thread];

        if (view_side(view, sample) >= SIDES)
            continue;
        if (*group == NONE) {
            struct owner owner = owner_of(view, &profile->threads.items[sample->thread]);

            *group = intern_add(&owners, &owner, sizeof(owner), NULL);
            if (*group >= aggregate->groups.count) {
                ARRAY_PUSH(&aggregate->groups,
                           (struct aggregate_group){.owner = owner, .number = *group});
                chains.first[*group] = NONE;
            }
            add_member(&members, &aggregate->groups.items[*group], profile, sample);
        }
        amount_add(&aggregate->groups.items[*group].amount, amount_of(view, sample));
        amount_add(&aggregate->amount, amount_of(view, sample));
        chains.next[i] = chains.first[*group];
        chains.first[*group] = i;
    }
    return chains;
}

static void fill_rows(const struct view *view, struct aggregate *aggregate,
                      const struct chains *chains)
{
    struct aggregation aggregation = {.view = view, .profile = view->profile};

    build_tree(&aggregation);
    mark_outermost(&aggregation, STACK_COMPLETE);
    mark_outermost(&aggregation, STACK_TRUNCATED);
    aggregation.row_numbers = allocate(aggregation.codes.count, sizeof(*aggregation.row_numbers));
    for (size_t i = 0; i < aggregate->groups.count; i++) {
        struct aggregate_group *group = &aggregate->groups.items[i];

        for (uint32_t at = chains->first[i]; at != NONE; at = chains->next[at])
            add_self(&aggregation, group, &view->profile->samples.items[at]);
        add_totals(&aggregation, group);
        if (group->rows.count)
            qsort_r(group->rows.items, group->rows.count, sizeof(struct aggregate_row),
                    compare_rows, (void *)view);
    }
    free(aggregation.nodes);
    free(aggregation.row_numbers);
    ARRAY_RELEASE(&aggregation.visited);
    ARRAY_RELEASE(&aggregation.codes);
    intern_release(&aggregation.code_numbers);
}

/* Among guests, one that was silent or has no agent still has a row. */
static void add_silent_guests(const struct profile *profile, struct aggregate *aggregate)
{
    AUTO(map) struct map listed = {0};

    ARRAY_EACH (group, &aggregate->groups)
        map_put(&listed, (uintptr_t)group->owner.guest, aggregate);
    ARRAY_EACH (guest, &profile->guests) {
        if (guest->rejection || map_get(&listed, (uintptr_t)guest->name))
            continue;
        map_put(&listed, (uintptr_t)guest->name, aggregate);
        ARRAY_PUSH(&aggregate->groups, (struct aggregate_group){.owner.guest = guest->name,
                                                                .number = aggregate->groups.count});
    }
}

static int by_pid(const void *one, const void *other)
{
    return COMPARE(*(const uint32_t *)one, *(const uint32_t *)other);
}

static void sort_groups(const struct view *view, struct aggregate *aggregate)
{
    AUTO_FREE uint32_t *places = allocate(aggregate->groups.count, sizeof(*places));

    if (aggregate->groups.count)
        qsort_r(aggregate->groups.items, aggregate->groups.count, sizeof(struct aggregate_group),
                compare_groups, (void *)view);
    ARRAY_EACH (group, &aggregate->groups) {
        places[group->number] = group - aggregate->groups.items;
        array_sort(group->processes.pids, MIN(group->processes.count, FEW_PROCESSES),
                   sizeof(uint32_t), by_pid);
    }
    for (size_t i = 0; i < view->profile->threads.count; i++)
        if (aggregate->group_places[i] != NONE)
            aggregate->group_places[i] = places[aggregate->group_places[i]];
}

struct aggregate aggregate_of(const struct view *view)
{
    struct aggregate aggregate = {0};
    struct chains chains = gather_groups(view, &aggregate);

    if (view->key.fields & CODE_FIELDS)
        fill_rows(view, &aggregate, &chains);
    if (view->key.fields == FIELD_GUEST)
        add_silent_guests(view->profile, &aggregate);
    sort_groups(view, &aggregate);
    free(chains.first);
    free(chains.next);
    return aggregate;
}

void aggregate_release(struct aggregate *aggregate)
{
    ARRAY_EACH (group, &aggregate->groups)
        ARRAY_RELEASE(&group->rows);
    ARRAY_RELEASE(&aggregate->groups);
    free(TAKE(aggregate->group_places));
}
