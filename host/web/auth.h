/* Who may ask: by the name that they used, the page that sent them, and their secret. */
#pragma once

#include "common/array.h"
#include "common/error.h"

#define SECRET_TEXT_SIZE 33

/* A request's headers, each NULL if it is missing, and where it arrived. */
struct visitor {
    const char *host, *origin, *fetch_site, *authorization, *cookies, *page_key;
    const char *local_address; /* numeric */
    bool is_navigation;        /* to the page or the login link, which show no data */
};

struct web_auth {
    string_list names; /* besides those of loopback, and the address that a request arrives at */
    bool is_secure;
    char *token;
    char cookie_name[32];
    /*
     * A browser sends its cookies to every port of a host, and so to other users' servers. Its
     * session therefore counts only with the page's key, which it keeps for this origin alone.
     */
    char browser_session[SECRET_TEXT_SIZE], page_key[SECRET_TEXT_SIZE];
    char script_session[SECRET_TEXT_SIZE];
    char code[SECRET_TEXT_SIZE]; /* of the link that is still unused */
    int64_t code_expiry;         /* on the monotonic clock */
};

enum link_verdict {
    LINK_WRONG,
    LINK_EXPIRED,
    LINK_GOOD,
};

/* Takes the token from the file, which is made if need be; without one, makes a token up. */
bool web_auth_start(struct web_auth *auth, const char *token_file, unsigned port,
                    struct error *error);
void web_auth_release(struct web_auth *auth);

/* Fails for a host name that is not allowed, and for a request that another site's page made. */
bool web_auth_check_place(const struct web_auth *auth, const struct visitor *visitor,
                          struct error *error);
bool web_auth_knows(const struct web_auth *auth, const struct visitor *visitor);
/* A browser cannot add the page's key to a navigation, so this is enough to be sent to the page. */
bool web_auth_has_browser_cookie(const struct web_auth *auth, const struct visitor *visitor);

/* Browsers tell where a request comes from to every server on loopback or with HTTPS. */
static inline bool visitor_is_browser(const struct visitor *visitor)
{
    return visitor->fetch_site;
}

/* Unless the verdict is LINK_WRONG, there is a new code afterwards. */
enum link_verdict web_auth_use_link(struct web_auth *auth, const char *code, int64_t now);
/* The value of the Set-Cookie header that logs the visitor in. The caller owns it. */
char *web_auth_cookie(const struct web_auth *auth, const struct visitor *visitor);
