#include "report/export/page.h"

#include "common/buffer.h"
#include "common/embed.h"
#include "report/analysis/basis.h"
#include "report/export/formats.h"
#include "report/profile/redaction.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

/* esbuild bundles these from report/page. */
EMBED(page_js, "report/page.js");
EMBED(page_css, "report/page.css");

#define ICON                                                                              \
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E" \
    "%3Cpath d='M0 1h16v4H0zM0 6h11v4H0z' fill='%23f5a15f'/%3E"                           \
    "%3Cpath d='M0 11h6v4H0z' fill='%23e05aa5'/%3E%3C/svg%3E"

static void allow_inline(struct buffer *policy, const char *directive, const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH], encoded[2 * SHA256_DIGEST_LENGTH];

    SHA256((const uint8_t *)text, strlen(text), digest);
    EVP_EncodeBlock(encoded, digest, sizeof(digest));
    buffer_printf(policy, "; %s 'sha256-%s'", directive, (const char *)encoded);
}

char *page_policy(bool is_served)
{
    struct buffer policy = {0};

    buffer_printf(&policy, "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
                           "; require-trusted-types-for 'script'");
    allow_inline(&policy, "script-src", (const char *)page_js);
    allow_inline(&policy, "style-src", (const char *)page_css);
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

static int end_element(void *out)
{
    fputs("</script>\n", out);
    return 0;
}

/* Starts an element of JSON. Closing the stream ends it. */
static FILE *open_json(FILE *out, const char *attribute)
{
    fprintf(out, "<script type=\"application/json\" %s>", attribute);
    return must_have(fopencookie(
        out, "w", (cookie_io_functions_t){.write = write_escaped, .close = end_element}));
}

static void embed_profile(struct profile *profile, const char *attribute, FILE *out)
{
    FILE *json = open_json(out, attribute);

    profile_redact(profile);
    page_write_profile(profile, json);
    fclose(json);
}

/* The page judges sampling noise itself, and takes the spread between runs from this. */
static void embed_comparison(const struct view *view, FILE *out)
{
    AUTO(basis) struct basis basis = basis_of(view);
    struct view by_function = *view;

    if (!basis_has_spread(&basis))
        return;

    FILE *json = open_json(out, "id=\"comparison\"");

    by_function.key = (struct key){.fields = FIELD_FUNCTION | FIELD_MODULE};
    write_json(&by_function, json);
    fclose(json);
}

/* The page's address, from the # on, for what `report` was asked for. */
static void write_start(const struct view *view, FILE *out)
{
    fprintf(out, " data-start=\"%s%s",
            view->time == VIEW_WALL ? "wall=1"
            : view_is_off_cpu(view) ? "off-cpu=1"
                                    : "",
            view->base ? "&amp;view=compare&amp;base.source=base" : "");
    if (view->basis)
        fprintf(out, "&amp;compare=%s", basis_kind_names[view->basis]);
    putc('"', out);
}

/* Without a view, it is the page that a server fills. */
void write_html(const struct view *view, FILE *out)
{
    AUTO_FREE char *policy = view ? page_policy(false) : NULL;

    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n", out);
    if (view)
        fprintf(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"%s\">\n", policy);
    fprintf(out,
            "<meta name=\"viewport\" content=\"width=device-width\">\n"
            "<title>virtprof</title>\n<link rel=\"icon\" href=\"%s\">\n<style>%s</style>\n"
            "<body",
            ICON, (const char *)page_css);
    if (view)
        write_start(view, out);
    fputs(">\n<noscript>This page needs JavaScript.</noscript>\n", out);

    FILE *rules = open_json(out, "id=\"rules\"");

    page_write_rules(rules);
    fclose(rules);
    if (view)
        embed_profile(view->profile, "data-source=\"\"", out);
    if (view && view->base) {
        embed_profile(view->base, "data-source=\"base\"", out);
        embed_comparison(view, out);
    }
    fprintf(out, "<script type=\"module\">%s</script>\n", (const char *)page_js);
}

void page_write_served(FILE *out)
{
    write_html(NULL, out);
}
