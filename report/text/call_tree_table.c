/* Only a fork indents, so that a deep chain of calls stays narrow. */
#include "report/analysis/call_tree.h"
#include "report/text/comparison_columns.h"

#include "common/text.h"

#define BRANCHES_SHOWN 100
#define LEAST_SHARE_SHOWN 0.005
#define FORKS_DRAWN 24

struct strokes {
    const char *fork, *last_fork, *trunk, *blank;
};

struct indent {
    size_t size, forks;
};

/* What is drawn before the branches below each open one. */
struct indentation {
    struct buffer text;
    ARRAY(struct indent) by_depth;
};

static void indentation_auto(struct indentation *indentation)
{
    buffer_release(&indentation->text);
    ARRAY_RELEASE(&indentation->by_depth);
}

/* What goes before the branch's name. The caller owns it. */
static char *draw(struct indentation *indentation, const struct strokes *strokes,
                  const struct branch *branch)
{
    indentation->by_depth.count = MIN(indentation->by_depth.count, branch->depth);

    size_t depth = indentation->by_depth.count;
    struct indent indent = depth ? indentation->by_depth.items[depth - 1] : (struct indent){0};
    bool is_group = !branch->depth && !branch->code.module;
    bool forks = !is_group && !branch->is_only;

    indentation->text.size = indent.size;

    const char *stroke = branch->is_last ? strokes->last_fork : strokes->fork;
    char *lead = text_format("%s%s", buffer_text(&indentation->text), forks ? stroke : "");

    if (forks && indent.forks++ < FORKS_DRAWN)
        buffer_printf(&indentation->text, "%s", branch->is_last ? strokes->blank : strokes->trunk);
    indent.size = indentation->text.size;
    ARRAY_PUSH(&indentation->by_depth, indent);
    return lead;
}

static void print_branches(const struct printing *printing, const struct call_tree *tree,
                           const struct basis *basis)
{
    static const struct strokes unicode = {"├─", "└─", "│ ", "  "},
                                ascii = {"|-", "`-", "| ", "  "};
    bool has_self = printing->view->shape != SHAPE_CALLERS;
    AUTO(indentation) struct indentation indentation = {0};
    AUTO(table) struct table table = {0};

    if (basis)
        add_gain_columns(&table, basis->kind);
    else
        add_amount_columns(&table, printing, "Total", has_self ? "Self" : NULL);
    add_code_columns(&table, FIELD_FUNCTION | FIELD_MODULE);
    ARRAY_EACH (branch, &tree->branches) {
        AUTO_FREE char *lead =
            draw(&indentation, printing->view->has_unicode ? &unicode : &ascii, branch);

        if (basis)
            add_gain_cells(
                &table, printing->view, basis->kind,
                gain_of_amounts(printing->view, basis, branch->base_total, branch->total),
                (struct amount[]){branch->base_total, branch->total});
        else
            add_amount_cells(&table, printing, branch->total, has_self ? &branch->self : NULL,
                             tree->whole);
        add_code_cells(&table, FIELD_FUNCTION | FIELD_MODULE, lead, &branch->code);
    }
    table_print(&table, &printing->page);
}

void print_call_tree(const struct printing *printing, const struct basis *basis)
{
    const struct view *view = printing->view;
    AUTO(call_tree)
    struct call_tree tree =
        call_tree_of(view, view->row_limit ?: BRANCHES_SHOWN,
                     view->row_limit ? 0 : LEAST_SHARE_SHOWN, basis ? basis_scale(basis) : 0);

    if (view->focus)
        page_paragraph(&printing->page, NULL, STYLE_STRONG,
                       view->shape == SHAPE_CALLERS ? "What called %s" : "What %s called",
                       view->focus);
    print_branches(printing, &tree, basis);
    print_left_out(printing, tree.left_out, "smaller");
}
