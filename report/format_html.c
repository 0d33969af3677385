#include "report/page.h"

#include "common/embed.h"
#include "common/text.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

/* In an order in which what runs on loading finds what it needs. */
// clang-format off
#define MODULES(X)                                                                            \
    X(data) X(dom) X(figures) X(state) X(symbols) X(profile) X(paths) X(tree) X(paint)        \
    X(lens) X(tooltip) X(flame) X(table) X(hotspots) X(analysis) X(activity) X(lanes)         \
    X(timeline) X(api) X(query) X(summary) X(side) X(recorder) X(advice) X(fleet) X(dialogs)  \
    X(main)
// clang-format on

#define EMBED_MODULE(name) EMBED(name##_js, "report/page/" #name ".js");
#define MODULE_TEXT(name) (const char *)name##_js,

MODULES(EMBED_MODULE)
EMBED(base_css, "report/page/base.css");
EMBED(timeline_css, "report/page/timeline.css");
EMBED(tables_css, "report/page/tables.css");
EMBED(layout_css, "report/page/layout.css");

#define ICON                                                                              \
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E" \
    "%3Cpath d='M0 1h16v4H0zM0 6h11v4H0z' fill='%23f5a15f'/%3E"                           \
    "%3Cpath d='M0 11h6v4H0z' fill='%23e05aa5'/%3E%3C/svg%3E"

/*
 * A page in one file cannot import, so its modules become one: imports go, and exports stay as
 * plain declarations. No two modules may therefore use one top-level name.
 */
static void append_module(struct buffer *script, const char *line)
{
    for (const char *end; (end = strchr(line, '\n')); line = end + 1) {
        if (text_starts_with(line, "export "))
            line += strlen("export ");
        if (text_starts_with(line, "import "))
            end = strstr(line, ";\n") + 1;
        else
            buffer_append(script, line, end + 1 - line);
    }
}

static char *script_text(void)
{
    static const char *const modules[] = {MODULES(MODULE_TEXT)};
    struct buffer script = {0};

    TABLE_EACH (module, modules)
        append_module(&script, *module);
    return buffer_text(&script);
}

static char *style_text(void)
{
    return text_format("%s%s%s%s", (const char *)base_css, (const char *)timeline_css,
                       (const char *)tables_css, (const char *)layout_css);
}

static void allow_inline(struct buffer *policy, const char *directive, const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH], encoded[2 * SHA256_DIGEST_LENGTH];

    SHA256((const uint8_t *)text, strlen(text), digest);
    EVP_EncodeBlock(encoded, digest, sizeof(digest));
    buffer_printf(policy, "; %s 'sha256-%s'", directive, (const char *)encoded);
}

char *page_policy(bool is_served)
{
    AUTO_FREE char *script = script_text(), *style = style_text();
    struct buffer policy = {0};

    buffer_printf(&policy, "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
                           "; require-trusted-types-for 'script'");
    allow_inline(&policy, "script-src", script);
    allow_inline(&policy, "style-src", style);
    if (is_served)
        buffer_printf(&policy, "; connect-src 'self'; frame-ancestors 'none'");
    return buffer_text(&policy);
}

/* In JSON, "<" can only be inside a string. Without it, no name can end the element. */
static ssize_t write_escaped(void *out, const char *bytes, size_t size)
{
    const char *end = bytes + size;

    for (const char *next; (next = memchr(bytes, '<', end - bytes)); bytes = next + 1) {
        fwrite(bytes, 1, next - bytes, out);
        fputs("\\u003c", out);
    }
    fwrite(bytes, 1, end - bytes, out);
    return (ssize_t)size;
}

static void embed_profile(struct profile *profile, const char *source, FILE *out)
{
    FILE *escaped =
        must_have(fopencookie(out, "w", (cookie_io_functions_t){.write = write_escaped}));

    fprintf(out, "<script type=\"application/json\" data-source=\"%s\">", source);
    page_write_profile(profile, escaped);
    fclose(escaped);
    fputs("</script>\n", out);
}

static void write_document(const struct view *view, FILE *out)
{
    AUTO_FREE char *script = script_text(), *style = style_text();
    AUTO_FREE char *policy = view ? page_policy(false) : NULL;

    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n", out);
    if (view)
        fprintf(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"%s\">\n", policy);
    fprintf(out,
            "<meta name=\"viewport\" content=\"width=device-width\">\n"
            "<title>virtprof</title>\n<link rel=\"icon\" href=\"%s\">\n<style>%s</style>\n"
            "<body%s>\n<noscript>This page needs JavaScript.</noscript>\n",
            ICON, style, view && view->off_cpu ? " data-off-cpu" : "");
    if (view)
        embed_profile(view->profile, "", out);
    if (view && view->base)
        embed_profile(view->base, "base", out);
    fprintf(out, "<script type=\"module\">%s</script>\n", script);
}

void write_html(const struct view *view, FILE *out)
{
    write_document(view, out);
}

void page_write_served(FILE *out)
{
    write_document(NULL, out);
}
