/* A token is one string that pins a collector's key and proves a guest's name to it. */
#pragma once

#include "common/error.h"

#define TOKEN_PREFIX "virtprof1:"
#define TOKEN_HASH_SIZE 32
#define TOKEN_NAME_LIMIT 128
#define TOKEN_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

struct token {
    uint8_t pin[TOKEN_HASH_SIZE]; /* SHA-256 of the collector's public key, in DER */
    int64_t issued;               /* since 1970; a revocation covers what was issued before it */
    bool is_group;
    char name[TOKEN_NAME_LIMIT + 1];
    uint8_t proof[TOKEN_HASH_SIZE]; /* of the fields above, which only the collector can make */
};

/* The caller owns the text. */
char *token_format(const struct token *token);
/* Finds out whether the text is whole, not whether it is genuine. The error never quotes it. */
bool token_parse(const char *text, struct token *token, struct error *error);
