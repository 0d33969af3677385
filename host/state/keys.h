/*
 * What makes and proves tokens, in the folder STATE/keys. Collectors with copies of one such folder
 * accept the same tokens.
 */
#pragma once

#include "proto/net/tls.h"

struct keys;

/* Makes whatever is missing. */
struct keys *keys_open(const char *state, struct error *error);
void keys_free(struct keys *keys);
DEFINE_AUTO(keys)

/* With NULL paths, the collector's own certificate. Tokens made from now on pin the one chosen. */
SSL_CTX *keys_serve(struct keys *keys, const char *certificate_path, const char *key_path,
                    struct error *error);

/* The PEM file with the collector's own certificate and its key. */
const char *keys_own_path(const struct keys *keys);

/* Fills in the pin and the proof. */
bool keys_sign(const struct keys *keys, struct token *token, struct error *error);
bool keys_have_signed(const struct keys *keys, const struct token *token);
