/* A request's parameters and the headers that admit it, parted by NULs. */
#include "host/web/auth.h"
#include "host/web/query_string.h"
#include "tests/fuzz/fuzz.h"

static const struct option_group *const kinds[] = {
    no_parameters,     login_parameters, source_parameters, profile_parameters,
    report_parameters, guest_parameters, order_parameters,
};

static const char *next_header(struct cursor *input)
{
    const char *text = cursor_string(input);

    return *text ? text : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct cursor input = cursor_over(bytes, size);
    const char *parameters = cursor_string(&input);
    struct visitor visitor = {.local_address = "127.0.0.1"};
    struct web_auth auth = {0};
    struct error error;

    TABLE_EACH (kind, kinds) {
        AUTO(query_string) struct query_string query = {0};

        query_parse(parameters, *kind, &query, &error);
    }
    visitor.host = next_header(&input);
    visitor.origin = next_header(&input);
    visitor.fetch_site = next_header(&input);
    visitor.authorization = next_header(&input);
    visitor.cookies = next_header(&input);
    visitor.page_key = next_header(&input);

    /* The secrets are new each time, so no input can have learned them. */
    require(web_auth_start(&auth, NULL, 80, &error));
    web_auth_check_place(&auth, &visitor, &error);
    require(!web_auth_knows(&auth, &visitor));
    web_auth_release(&auth);
    return 0;
}
