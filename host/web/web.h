/* Serves the page, its API and /metrics, on threads of its own. */
#pragma once

#include "common/cli/options.h"

struct web_options {
    const char *address; /* NULL for loopback, on the usual port if that is free */
    string_list names;
    const char *token_file, *certificate, *key;
};

extern const struct option_spec web_option_specs[];

/* Besides the address. */
static inline bool web_has_options(const struct web_options *options)
{
    return options->names.count || options->token_file || options->certificate || options->key;
}

/* What there is to show: a store, recordings, or both. */
struct web_subject {
    const char *store;
    const struct recording_source *files;
    size_t file_count;
    const char *state;   /* of the store's collector, which need not be running; or NULL */
    const char *libvirt; /* a URI, or NULL */
    string_list debug_folders, source_folders;
    bool is_collector; /* so its token is kept in its state, and outlasts it */
};

struct web;

/* Before the program opens a store or starts a thread. `subject` must last until the exit. */
struct web *web_new(const struct web_subject *subject, struct error *error);
/* Listens, and prints how to log in. `options` must last too. */
bool web_start(struct web *web, const struct web_options *options, struct error *error);
/* Does not wait for a long query, which is left to end with the program. */
void web_free(struct web *web);
DEFINE_AUTO(web)
