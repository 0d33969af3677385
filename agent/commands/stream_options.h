/* What `stream` is told. */
#pragma once

#include "agent/agent.h"
#include "common/cli/options.h"
#include "proto/net/address.h"

struct stream_settings {
    struct agent_options agent;
    struct address address;
    const char *token_path, *save_folder;
    uint64_t backlog_limit;
    bool allows_control;
};

extern const struct option_group stream_groups[];

/* Checks the options against each other, and fills in the defaults. */
bool stream_settings_finish(struct stream_settings *settings, const struct arguments *arguments,
                            struct error *error);
/* The caller owns the token, which is empty for a transport that needs none. */
char *stream_read_token(const struct stream_settings *settings, struct error *error);
