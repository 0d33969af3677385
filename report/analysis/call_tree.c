#include "report/analysis/call_tree.h"

#include "common/intern.h"
#include "common/text.h"

/* Callers share no structure with the profile's stacks, so each level costs a node per stack. */
#define CALLER_DEPTH_LIMIT 128
#define NODE_LIMIT (4 * 1000 * 1000)
#define ROOT 0

struct node {
    struct branch branch;
    uint32_t parent, child_count;
    uint32_t first_kept, next_kept; /* ROOT if there is none */
};

struct growth {
    const struct view *view;
    struct profile *profile; /* the view's, or its base */
    double base_scale;
    ARRAY(struct node) nodes; /* a parent comes before its children */
    struct intern children;
    uint32_t *focus; /* for each stack, its innermost call of the function in focus, or 0 */

    /* The node that a stack has led to, under one group. */
    struct intern placed_keys;
    ARRAY(uint32_t) placed;
};

static void growth_auto(struct growth *growth)
{
    ARRAY_RELEASE(&growth->nodes);
    ARRAY_RELEASE(&growth->placed);
    intern_release(&growth->children);
    intern_release(&growth->placed_keys);
    free(growth->focus);
}

/* Past the limit, what is deeper stays with the parent. */
static uint32_t child_of(struct growth *growth, uint32_t parent, struct code code)
{
    if (growth->profile != growth->view->profile) {
        code.function = profile_text(growth->view->profile, code.function);
        code.module = code.module ? profile_text(growth->view->profile, code.module) : NULL;
    }

    uintptr_t key[] = {parent, (uintptr_t)code.function, (uintptr_t)code.module};
    uint32_t number = intern_find(&growth->children, key, sizeof(key));

    if (number != INTERN_NONE)
        return 1 + number;
    if (growth->nodes.count >= NODE_LIMIT)
        return parent;

    struct node *above = &growth->nodes.items[parent];
    struct branch branch = {.code = code, .depth = parent == ROOT ? 0 : above->branch.depth + 1};

    above->child_count++;
    ARRAY_PUSH(&growth->nodes, (struct node){.branch = branch, .parent = parent});
    return 1 + intern_add(&growth->children, key, sizeof(key), NULL);
}

static uint32_t add_frame(struct growth *growth, uint32_t parent, uint32_t stack)
{
    struct profile *profile = growth->profile;

    if (stack == STACK_COMPLETE)
        return parent;
    if (stack == STACK_TRUNCATED)
        return child_of(growth, parent,
                        (struct code){.function = profile_text(profile, TRUNCATED_FRAME)});
    return child_of(growth, parent, code_of(profile, stack, FIELD_FUNCTION));
}

static void find_focus(struct growth *growth)
{
    struct profile *profile = growth->profile;
    const char *pattern = growth->view->focus;
    string_list patterns = {.items = &pattern, .count = 1};
    AUTO_FREE bool *matches = allocate(profile->functions.count, sizeof(*matches));

    for (uint32_t i = 0; i < profile->functions.count; i++)
        matches[i] = filter_names_function(&patterns, profile_function_name(profile, i),
                                           profile->functions.items[i].raw_name);
    growth->focus = allocate(profile->stacks.count, sizeof(*growth->focus));
    for (uint32_t stack = STACK_FIRST; stack < profile->stacks.count; stack++)
        growth->focus[stack] = matches[profile_frame_of(profile, stack)->function]
                                   ? stack
                                   : growth->focus[profile->stacks.items[stack].caller];
}

/* The node of a stack, read from the outside in: from `top`, or from the function in focus. */
static uint32_t place_downwards(struct growth *growth, uint32_t top, uint32_t stack)
{
    AUTO(array) ARRAY(uint32_t) unplaced = {0};
    uint32_t node = top;

    for (; !growth->focus || growth->focus[stack];
         stack = growth->profile->stacks.items[stack].caller) {
        uint32_t key[] = {top, stack};
        uint32_t number = intern_find(&growth->placed_keys, key, sizeof(key));

        if (number != INTERN_NONE) {
            node = growth->placed.items[number];
            break;
        }
        ARRAY_PUSH(&unplaced, stack);
        if (stack < STACK_FIRST)
            break;
    }
    while (unplaced.count) {
        uint32_t key[] = {top, unplaced.items[--unplaced.count]};

        node = add_frame(growth, node, key[1]);
        intern_add(&growth->placed_keys, key, sizeof(key), NULL);
        ARRAY_PUSH(&growth->placed, node);
    }
    return node;
}

static uint32_t place_upwards(struct growth *growth, uint32_t stack)
{
    uint32_t number = intern_add(&growth->placed_keys, &stack, sizeof(stack), NULL), node = ROOT;

    if (number < growth->placed.count)
        return growth->placed.items[number];
    for (int depth = 0; depth < CALLER_DEPTH_LIMIT && stack != STACK_COMPLETE; depth++) {
        node = add_frame(growth, node, stack);
        stack = stack >= STACK_FIRST ? growth->profile->stacks.items[stack].caller : STACK_COMPLETE;
    }
    ARRAY_PUSH(&growth->placed, node);
    return node;
}

/* Ids differ from run to run, so a comparison goes without them. */
static uint32_t add_group(struct growth *growth, const struct view *grouping,
                          const struct aggregate_group *group)
{
    AUTO_FREE char *title =
        owner_title(&grouping->key, &group->owner, growth->view->base ? NULL : &group->processes);

    return child_of(growth, ROOT, (struct code){.function = profile_text(growth->profile, title)});
}

/* The view whose groups are the tops of the tree. A key of code alone has none. */
static struct view grouping_of(const struct view *view, struct profile *profile)
{
    struct view grouping = *view;

    grouping.profile = profile;
    if (view->key.is_default) {
        grouping.key = key_of_programs();
        grouping.key.fields |= view_has_many_processes(view) ? 0 : FIELD_GUEST;
    }
    if (grouping.key.fields & (FIELD_NAME | FIELD_PROCESS) &&
        (view->base || !view_has_several_guests(view)))
        grouping.key.fields &= ~FIELD_GUEST;
    grouping.key.fields &= ~CODE_FIELDS;
    if (view->shape != SHAPE_TREE)
        grouping.key = (struct key){0};
    return grouping;
}

static struct amount grow(struct growth *growth, struct profile *profile)
{
    const struct view *view = growth->view;
    struct view grouping = grouping_of(view, growth->profile = profile);
    AUTO(aggregate) struct aggregate aggregate = aggregate_of(&grouping);
    AUTO_FREE uint32_t *tops = allocate(aggregate.groups.count, sizeof(*tops));
    bool is_base = profile != view->profile;

    if (view->shape != SHAPE_TREE)
        find_focus(growth);
    for (size_t i = 0; i < aggregate.groups.count && grouping.key.fields; i++)
        if (aggregate.groups.items[i].processes.count)
            tops[i] = add_group(growth, &grouping, &aggregate.groups.items[i]);
    ARRAY_EACH (sample, &profile->samples) {
        if (view_side(view, sample) >= SIDES || (growth->focus && !growth->focus[sample->stack]))
            continue;

        uint32_t node = view->shape == SHAPE_CALLERS && growth->focus
                            ? place_upwards(growth, growth->focus[sample->stack])
                            : place_downwards(growth, tops[aggregate.group_places[sample->thread]],
                                              sample->stack);
        struct branch *branch = &growth->nodes.items[node].branch;

        amount_add(is_base ? &branch->base_total : &branch->total, amount_of(view, sample));
        if (view->shape != SHAPE_CALLERS)
            amount_add(is_base ? &branch->base_self : &branch->self, amount_of(view, sample));
    }
    free(TAKE(growth->focus));
    intern_release(&growth->placed_keys);
    growth->placed.count = 0;
    return aggregate.amount;
}

static void add_up(struct growth *growth)
{
    for (struct node *node = &growth->nodes.items[growth->nodes.count - 1];
         node > growth->nodes.items; node--) {
        amount_add(&growth->nodes.items[node->parent].branch.total, node->branch.total);
        amount_add(&growth->nodes.items[node->parent].branch.base_total, node->branch.base_total);
    }
}

static double size_of(const struct growth *growth, const struct branch *branch)
{
    return MAX((double)amount_weight(growth->view, branch->total),
               (double)amount_weight(growth->view, branch->base_total) * growth->base_scale);
}

/* A parent is never after its child, so the largest branches always hang together. */
static int by_size(const void *one, const void *other, void *context)
{
    const struct growth *growth = context;
    const struct branch *a = &(*(struct node *const *)one)->branch;
    const struct branch *b = &(*(struct node *const *)other)->branch;
    int order = COMPARE(size_of(growth, b), size_of(growth, a));

    order = order ?: amount_order(growth->view, a->total, b->total);
    order = order ?: COMPARE(a->depth, b->depth);
    return order ?: code_order(&a->code, &b->code);
}

/* Links the branches to keep to their parents, and returns how many. */
static size_t prune(struct growth *growth, uint64_t limit, double least_share)
{
    struct node *nodes = growth->nodes.items;
    AUTO(array) ARRAY(struct node *) ranked = {0};

    for (size_t i = 1; i < growth->nodes.count; i++)
        if (size_of(growth, &nodes[i].branch) >= least_share * size_of(growth, &nodes->branch))
            ARRAY_PUSH(&ranked, &nodes[i]);
    if (ranked.count)
        qsort_r(ranked.items, ranked.count, sizeof(struct node *), by_size, growth);
    ranked.count = MIN(ranked.count, limit);
    for (size_t i = ranked.count; i-- > 0;) {
        struct node *node = ranked.items[i], *parent = &nodes[node->parent];

        node->branch.is_only = parent->child_count == 1;
        node->branch.is_last = parent->first_kept == ROOT;
        node->next_kept = parent->first_kept;
        parent->first_kept = node - nodes;
    }
    return ranked.count;
}

struct call_tree call_tree_of(const struct view *view, uint64_t limit, double least_share,
                              double base_scale)
{
    AUTO(growth) struct growth growth = {.view = view, .base_scale = base_scale};
    struct call_tree tree = {0};

    ARRAY_PUSH(&growth.nodes, (struct node){0});
    tree.whole = grow(&growth, view->profile);
    if (view->base)
        grow(&growth, view->base);
    add_up(&growth);
    tree.left_out = growth.nodes.count - 1 - prune(&growth, limit, least_share);

    const struct node *nodes = growth.nodes.items;

    for (uint32_t at = nodes[ROOT].first_kept; at != ROOT;) {
        uint32_t next = nodes[at].first_kept;

        ARRAY_PUSH(&tree.branches, nodes[at].branch);
        for (; next == ROOT && at != ROOT; at = nodes[at].parent)
            next = nodes[at].next_kept;
        at = next;
    }
    return tree;
}

void call_tree_release(struct call_tree *tree)
{
    ARRAY_RELEASE(&tree->branches);
}
