#include "host/commands/domain_targets.h"

#include "common/buffer.h"
#include "common/text.h"

#include <strings.h>

#define NAMES_SHOWN 20

struct listing {
    const char *uri;
    virConnectPtr connection;
    struct domain_list domains;
    bool is_read;
    struct error error;
};

static void run_listing(void *context)
{
    struct listing *listing = context;

    listing->connection = virt_connect(listing->uri, VIRT_READ, &listing->error);
    listing->is_read = listing->connection &&
                       domain_list_read(listing->connection, VIR_CONNECT_LIST_DOMAINS_ACTIVE,
                                        &listing->domains, &listing->error);
}

static void listing_free(void *context)
{
    struct listing *listing = context;

    domain_list_release(&listing->domains);
    virt_connection_auto(&listing->connection);
    free(listing);
}

static bool add_matches(struct domain_targets *found, const struct listing *listing,
                        const char *pattern, struct error *error)
{
    AUTO(buffer) struct buffer names = {0};
    size_t before = found->uuids.count;

    ARRAY_EACH (domain, &listing->domains) {
        char uuid[VIR_UUID_STRING_BUFLEN] = "";

        virDomainGetUUIDString(*domain, uuid);
        if (text_matches(pattern, virDomainGetName(*domain)) || strcasecmp(pattern, uuid) == 0)
            ARRAY_PUSH(&found->uuids, text_copy(uuid));
        if (domain < listing->domains.items + NAMES_SHOWN)
            buffer_printf(&names, "%s%s", names.size ? ", " : "", virDomainGetName(*domain));
    }
    if (found->uuids.count > before)
        return true;
    error_set(error, "no running domain of %s matches '%s'", listing->uri, pattern);
    return names.size ? error_remedy(error, "those that run are %s", buffer_text(&names))
                      : error_remedy(error, "none runs; start it with virsh start");
}

bool domain_targets_resolve(struct domain_targets *found, const char *uri,
                            struct selection *selection, struct error *error)
{
    if (!virt_uri_is_local(uri)) {
        error_usage(error, "%s is on another machine", uri);
        return error_remedy(error, "record there, with --ssh HOST --sudo in place of --libvirt");
    }

    struct listing *listing = duplicate(&(struct listing){.uri = uri}, sizeof(*listing));
    AUTO(background_call)
    struct background_call *call = background_call_start(run_listing, listing_free, listing);
    struct wait wait = virt_wait_begin(uri);
    size_t kept = 0;

    if (!background_call_await(call, &wait))
        return virt_wait_fail(&wait, error);
    *error = listing->error;
    if (!listing->is_read)
        return false;
    ARRAY_EACH (matcher, &selection->matchers) {
        if (matcher->kind != MATCH_DOMAIN)
            selection->matchers.items[kept++] = *matcher;
        else if (!add_matches(found, listing, matcher->text, error))
            return false;
    }
    selection->matchers.count = kept;
    ARRAY_EACH (uuid, &found->uuids)
        ARRAY_PUSH(&selection->matchers, matcher_of(MATCH_DOMAIN, *uuid));
    return true;
}

void domain_targets_auto(struct domain_targets *found)
{
    ARRAY_EACH (uuid, &found->uuids)
        free(*uuid);
    ARRAY_RELEASE(&found->uuids);
}
