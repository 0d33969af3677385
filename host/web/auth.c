#include "host/web/auth.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"
#include "common/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

/* A link may sit in a log that others can read. */
#define LINK_LIFETIME HOUR
#define SHORTEST_TOKEN 16
#define BEARER "Bearer "

static bool make_secret(char text[static SECRET_TEXT_SIZE])
{
    uint8_t bytes[SECRET_TEXT_SIZE / 2];

    *text = '\0';
    if (!file_read_random(bytes, sizeof(bytes)))
        return false;
    for (size_t i = 0; i < sizeof(bytes); i++)
        sprintf(text + 2 * i, "%02x", bytes[i]);
    return true;
}

static bool is_secret(const char *secret, const char *given, size_t size)
{
    return size && size == strlen(secret) && CRYPTO_memcmp(secret, given, size) == 0;
}

/* A file that is not there gets the token that was made up. */
static bool load_token(struct admission *admission, const char *path, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0)
        return dprintf(fd, "%s\n", admission->token) > 0 ||
               error_system(error, errno, "cannot write %s", path);
    if (errno != EEXIST)
        return error_system(error, errno, "cannot make %s", path);

    AUTO_FREE char *text = text_file_read(path, KIB, error);

    if (!text)
        return false;
    free(admission->token);
    admission->token = text_copy(text_trim(text_unquote(text)));
    if (strchr(admission->token, '\n')) {
        error_set(error, "%s has more than one line", path);
        return error_remedy(error, "leave only the token in it");
    }
    if (strlen(admission->token) >= SHORTEST_TOKEN)
        return true;
    error_set(error, "the token in %s has fewer than %d characters", path, SHORTEST_TOKEN);
    return error_remedy(error, "delete the file, and a good one is made");
}

bool admission_start(struct admission *admission, const char *token_file, unsigned port,
                     struct error *error)
{
    admission->token = allocate(SECRET_TEXT_SIZE, 1);
    admission->code_expiry = clock_monotonic() + LINK_LIFETIME;
    /* Browsers share cookies among a host's ports, so two servers would log each other out. */
    snprintf(admission->cookie_name, sizeof(admission->cookie_name), "%svirtprof-%u",
             admission->is_secure ? "__Host-" : "", port);
    if (!make_secret(admission->token) || !make_secret(admission->session) ||
        !make_secret(admission->code))
        return error_system(error, errno, "cannot get random bytes for the login");
    return !token_file || load_token(admission, token_file, error);
}

void admission_release(struct admission *admission)
{
    ARRAY_RELEASE(&admission->names);
    free(TAKE(admission->token));
}

/* Without its port, which a tunnel or a router may have changed, and without brackets. */
static char *host_name(const char *host)
{
    return *host == '[' ? duplicate(host + 1, strcspn(host + 1, "]"))
                        : duplicate(host, strcspn(host, ":"));
}

static bool allows_name(const struct admission *admission, const struct visitor *visitor,
                        const char *name)
{
    const char *const always[] = {"localhost", "127.0.0.1", "::1", visitor->local_address};

    TABLE_EACH (allowed, always)
        if (strcasecmp(*allowed, name) == 0)
            return true;
    ARRAY_EACH (allowed, &admission->names)
        if (strcasecmp(*allowed, name) == 0)
            return true;
    return false;
}

static bool is_own_origin(const struct admission *admission, const struct visitor *visitor)
{
    const char *site = visitor->fetch_site ?: "none", *origin = visitor->origin;

    if (!visitor->is_navigation && !text_equal(site, "none") && !text_equal(site, "same-origin"))
        return false;
    if (!origin)
        return true;

    /* A proxy may put HTTPS in front of loopback's plain HTTP. */
    bool has_scheme = text_starts_with(origin, "https://") ||
                      (!admission->is_secure && text_starts_with(origin, "http://"));

    return has_scheme && strcasecmp(strstr(origin, "//") + 2, visitor->host) == 0;
}

bool admission_check_place(const struct admission *admission, const struct visitor *visitor,
                           struct error *error)
{
    AUTO_FREE char *name = visitor->host ? host_name(visitor->host) : NULL;

    if (!name || !*name)
        return error_set(error, "the request names no host");
    /* Any site can point a name of its own at this address. */
    if (!allows_name(admission, visitor, name)) {
        error_set(error, "this server does not answer to the name '%s'", name);
        return error_remedy(error, "if it should, start it with --web-name %s", name);
    }
    return is_own_origin(admission, visitor) ||
           error_set(error, "requests from the pages of other origins are refused");
}

static bool has_session(const struct admission *admission, const char *cookies)
{
    size_t name_size = strlen(admission->cookie_name);

    for (const char *at = cookies; *(at += strspn(at, "; ")); at += strcspn(at, ";"))
        if (text_starts_with(at, admission->cookie_name) && at[name_size] == '=' &&
            is_secret(admission->session, at + name_size + 1, strcspn(at + name_size + 1, ";")))
            return true;
    return false;
}

bool admission_knows(const struct admission *admission, const struct visitor *visitor)
{
    const char *given = visitor->authorization;

    if (given && strncasecmp(given, BEARER, strlen(BEARER)) == 0)
        return is_secret(admission->token, given + strlen(BEARER), strlen(given) - strlen(BEARER));
    return visitor->cookies && has_session(admission, visitor->cookies);
}

enum link_verdict admission_use_link(struct admission *admission, const char *code, int64_t now)
{
    bool has_expired = now > admission->code_expiry;

    if (!code || !is_secret(admission->code, code, strlen(code)))
        return LINK_WRONG;
    /* If this fails the code is empty, and matches nothing. */
    make_secret(admission->code);
    admission->code_expiry = now + LINK_LIFETIME;
    return has_expired ? LINK_EXPIRED : LINK_GOOD;
}

char *admission_cookie(const struct admission *admission)
{
    return text_format("%s=%s; Path=/; HttpOnly; SameSite=Strict%s", admission->cookie_name,
                       admission->session, admission->is_secure ? "; Secure" : "");
}
