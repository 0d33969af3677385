/* Why a statement failed, what to do about it, and whether it is worth sending again. */
#pragma once

#include "host/clickhouse/http_client.h"

enum failure_kind {
    FAILURE_NONE,
    FAILURE_FINAL,
    FAILURE_AWAY, /* another server may do, or this one later */
    FAILURE_BUSY, /* the same, within moments */
};

/* Each fails the client. */
enum failure_kind failure_of_transfer(struct http_client *client, CURLcode result);
enum failure_kind failure_of_reply(struct http_client *client, long status, struct buffer *body);
