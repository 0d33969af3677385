/*
 * A flame graph that needs no other file. Each frame is an inner <svg>, which clips its name, so it
 * is whole without its script too. A comparison has a graph for each side, as what has gone would
 * be in no graph of the current one.
 */
#include "report/analysis/call_tree.h"
#include "report/analysis/comparison.h"
#include "report/analysis/overview.h"
#include "report/export/formats.h"
#include "report/profile/redaction.h"
#include "report/profile/timestamp.h"
#include "report/text/comparison_columns.h"

#include "common/embed.h"
#include "common/text.h"

#include <math.h>
#include <string.h>
#include <zlib.h>

#define FRAME_LIMIT 20000
#define LEAST_SHARE 0.0001
#define ROW_HEIGHT 18
#define TEXT_BASELINE 13
#define LEAST_TINT 0.25 /* of a change that is no noise */

EMBED(svg_script, "report/page/svg_export.js");

#define STYLE                                                                           \
    "text{font:12px system-ui,sans-serif;fill:#1b2029}.heading{font-weight:600}"        \
    "rect{stroke:#fff}.frame,.button{cursor:pointer}.button{text-decoration:underline}" \
    ".frame:hover rect{stroke:#1b2029}.found rect{fill:#d77cf2}.caller{opacity:.55}"

struct flame_graph {
    const struct view *view;
    struct call_tree tree;
    struct basis basis;  /* with a base */
    double largest_gain; /* the same */
    struct amount wholes[COMPARISON_SIDES];
    FILE *out;
    unsigned y;
};

struct flame_box {
    const char *name, *details, *colour;
    unsigned row;
    double start, width; /* as shares of the graph's width */
};

static void put_escaped(const char *text, FILE *out)
{
    AUTO_FREE char *printable = text_printable(text);

    for (const char *at = printable; *at; at++) {
        /* XML has no way to write U+FFFE and U+FFFF. */
        if (text_starts_with(at, "\xef\xbf\xbe") || text_starts_with(at, "\xef\xbf\xbf")) {
            fprintf(out, "\\xef\\xbf\\x%02x", (uint8_t)at[2]);
            at += 2;
        } else if (*at == '<' || *at == '>' || *at == '&') {
            fprintf(out, "&#%d;", *at);
        } else {
            putc(*at, out);
        }
    }
}

static void put_line(struct flame_graph *graph, const char *attributes, const char *text)
{
    fprintf(graph->out, "<text x=\"4\" y=\"%u\"%s>", graph->y + TEXT_BASELINE, attributes);
    put_escaped(text, graph->out);
    fputs("</text>\n", graph->out);
    graph->y += ROW_HEIGHT;
}

static void put_box(struct flame_graph *graph, struct flame_box box)
{
    FILE *out = graph->out;

    fprintf(out,
            "<svg class=\"frame\" x=\"%.4f%%\" y=\"%u\" width=\"%.4f%%\" height=\"%d\"><title>",
            100 * box.start, graph->y + box.row * ROW_HEIGHT, 100 * box.width, ROW_HEIGHT);
    put_escaped(box.name, out);
    putc('\n', out);
    put_escaped(box.details, out);
    fprintf(out, "</title><rect width=\"100%%\" height=\"%d\" fill=\"%s\"/><text x=\"4\" y=\"%d\">",
            ROW_HEIGHT, box.colour, TEXT_BASELINE);
    put_escaped(box.name, out);
    fputs("</text></svg>\n", out);
}

/* Steal time is no number of events, and a comparison leaves it out. */
static unsigned sides_drawn(const struct view *view)
{
    bool is_apart = view->time == VIEW_ON_CPU && (view->base || view->profile->counted_event);

    return is_apart ? 1 : view_side_count(view);
}

static double width_of(const struct view *view, struct amount amount)
{
    double width = 0;

    for (unsigned side = 0; side < sides_drawn(view); side++)
        width += (double)amount.weights[side];
    return width;
}

static char *amount_text(const struct view *view, struct amount amount, struct amount whole)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s, %s", format_share(amount_share(view, amount, whole)).text,
                  format_weight(view, amount_weight(view, amount), SIDE_MAIN).text);
    if (view->time == VIEW_ON_CPU && amount.weights[SIDE_OTHER])
        buffer_printf(&text, ", and %s stolen", format_duration(amount.weights[SIDE_OTHER]).text);
    return buffer_text(&text);
}

static struct gain gain_of(const struct flame_graph *graph, const struct branch *branch)
{
    return gain_of_amounts(graph->view, &graph->basis, branch->base_total, branch->total);
}

static char *details_of(const struct flame_graph *graph, const struct branch *branch)
{
    const struct view *view = graph->view;
    const char *module = branch->code.module;
    struct buffer text = {0};

    if (view->base) {
        struct gain gain = gain_of(graph, branch);
        enum basis_kind kind = graph->basis.kind;

        buffer_printf(&text, "%s%s: from %s to %s%s", gain_growth_text(gain).text,
                      gain.is_noise ? " (noise)" : "",
                      format_value(view, kind, gain.values[COMPARISON_BASE]).text,
                      format_value(view, kind, gain.values[COMPARISON_CURRENT]).text,
                      value_unit(view, kind));
    } else {
        AUTO_FREE char *amount = amount_text(view, branch->total, graph->tree.whole);

        buffer_printf(&text, "%s", amount);
    }
    if (module)
        buffer_printf(&text, "; in %s", module);
    return buffer_text(&text);
}

static char *colour_of(const struct flame_graph *graph, const struct branch *branch)
{
    const struct code *code = &branch->code;

    if (graph->view->base) {
        struct gain gain = gain_of(graph, branch);
        double tint = MIN(LEAST_TINT + fabs(gain_size(gain)) / graph->largest_gain, 1.0);

        return gain.is_noise || !gain_size(gain)
                   ? text_copy("#e3e6eb")
                   : text_format("hsl(%d,87%%,%.0f%%)", gain_size(gain) > 0 ? 7 : 210,
                                 94 - 28 * tint);
    }
    if (!code->module)
        return text_copy("#dbe0e8");

    /* A module's functions share a hue, and differ in shade. */
    unsigned long module = crc32(0, (const uint8_t *)code->module, strlen(code->module));
    unsigned long function = crc32(0, (const uint8_t *)code->function, strlen(code->function));

    return text_format("hsl(%lu,92%%,%lu%%)", (code_is_kernel(code) ? 195 : 12) + module % 36,
                       70 + function % 12);
}

/* What a frame lost or waited for stands on it as a frame, at its right end. */
static void put_other_sides(struct flame_graph *graph, struct amount self, struct flame_box under,
                            double whole)
{
    const struct view *view = graph->view;
    struct flame_box box = {.row = under.row + 1, .start = under.start + under.width};

    for (unsigned side = SIDE_OTHER; side < sides_drawn(view); side++) {
        struct number_text time = format_duration(self.weights[side]);

        box.name = view_side_frame(view, side);
        box.details = time.text;
        box.colour = view_kind(view, side) == SAMPLE_STOLEN    ? "#f08cc3"
                     : view_kind(view, side) == SAMPLE_BLOCKED ? "#d5e2e6"
                                                               : "#b7a4f2";
        box.width = (double)self.weights[side] / whole;
        box.start -= box.width;
        if (box.width >= LEAST_SHARE)
            put_box(graph, box);
    }
}

static void put_branches(struct flame_graph *graph, enum comparison_side side)
{
    bool is_base = side == COMPARISON_BASE;
    double whole = width_of(graph->view, graph->wholes[side]);
    AUTO_FREE double *next_starts = allocate(FRAME_LIMIT + 1, sizeof(*next_starts)); /* by depth */
    unsigned rows = 0;

    fputs("<g class=\"graph\">\n", graph->out);
    ARRAY_EACH (branch, &graph->tree.branches) {
        double width = width_of(graph->view, is_base ? branch->base_total : branch->total);
        struct flame_box box = {branch->code.function, .row = branch->depth,
                                .start = next_starts[branch->depth],
                                .width = width ? width / whole : 0};

        next_starts[branch->depth] += box.width;
        next_starts[branch->depth + 1] = box.start;
        if (!width)
            continue;

        AUTO_FREE char *details = details_of(graph, branch), *colour = colour_of(graph, branch);

        box.details = details;
        box.colour = colour;
        put_box(graph, box);
        put_other_sides(graph, is_base ? branch->base_self : branch->self, box, whole);
        rows = MAX(rows, branch->depth + 2);
    }
    fputs("</g>\n", graph->out);
    graph->y += rows * ROW_HEIGHT;
}

static void put_side(struct flame_graph *graph, enum comparison_side side)
{
    struct view view = side == COMPARISON_BASE ? view_of_base(graph->view) : *graph->view;
    AUTO(overview) struct overview overview = overview_of(&view);
    const struct profile *profile = view.profile;
    AUTO(buffer) struct buffer heading = {0};
    const char *subject = view.time == VIEW_WALL      ? "wall time"
                          : view.time != VIEW_ON_CPU  ? "off-CPU time"
                          : view_is_of_exits(&view) ? "VM exits"
                                                      : profile->counted_event ?: "CPU time";

    if (graph->view->base)
        buffer_printf(&heading, side == COMPARISON_BASE ? "Base: " : "Now: ");
    if (overview.guests.count == 1)
        buffer_printf(&heading, "%s, ", overview.guests.items->described->name);
    buffer_printf(&heading, "%s of %s in %s samples",
                  format_weight(&view, amount_weight(&view, graph->wholes[side]), SIDE_MAIN).text,
                  subject, format_count(overview.sample_count).text);
    if (profile->start)
        buffer_printf(&heading, ", %s", timestamp_span_text(profile->start, profile->end).text);
    if (overview.lost)
        buffer_printf(&heading, "; %s more were lost", format_count(overview.lost).text);
    put_line(graph, " class=\"heading\"", buffer_text(&heading));
    for (size_t i = 0; i < overview.finding_count; i++) {
        AUTO_FREE char *text = finding_text(&overview.findings[i]);

        put_line(graph, "", text);
    }
    put_branches(graph, side);
}

static void measure(struct flame_graph *graph)
{
    const struct view *view = graph->view;

    graph->tree =
        call_tree_of(view, FRAME_LIMIT, LEAST_SHARE, view->base ? basis_scale(&graph->basis) : 0);
    graph->wholes[COMPARISON_CURRENT] = graph->tree.whole;
    if (!view->base)
        return;
    graph->wholes[COMPARISON_BASE] = graph->basis.sides[COMPARISON_BASE].whole;
    ARRAY_EACH (branch, &graph->tree.branches)
        graph->largest_gain = MAX(graph->largest_gain, fabs(gain_size(gain_of(graph, branch))));
}

static void flame_graph_auto(struct flame_graph *graph)
{
    call_tree_release(&graph->tree);
    basis_release(&graph->basis);
}

void write_svg(const struct view *given, FILE *out)
{
    struct view view = *given;
    AUTO_FREE char *body = NULL;
    size_t size;
    AUTO(flame_graph)
    struct flame_graph graph = {&view, .out = must_have(open_memstream(&body, &size))};

    view.shape = SHAPE_TREE;
    profile_redact(view.profile);
    if (view.base) {
        profile_redact(view.base);
        graph.basis = basis_of(&view);
    }
    measure(&graph);
    put_line(&graph, " id=\"status\"",
             view.base ? "Red grew, blue shrank, and grey is within noise." : "");
    put_side(&graph, COMPARISON_CURRENT);
    if (view.base)
        put_side(&graph, COMPARISON_BASE);
    if (graph.tree.left_out) {
        AUTO_FREE char *text = text_format(
            "%s frames are too small to draw; --function narrows the graph to one's stacks.",
            format_count(graph.tree.left_out).text);

        put_line(&graph, "", text);
    }
    fclose(graph.out);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"virtprof\" width=\"100%%\" "
            "height=\"%u\">\n"
            "<style>%s</style>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s"
            "<script><![CDATA[\n%s]]></script>\n</svg>\n",
            graph.y, STYLE, body, (const char *)svg_script);
}
