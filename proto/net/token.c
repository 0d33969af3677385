#include "proto/net/token.h"

#include "common/buffer.h"
#include "common/cursor.h"
#include "common/text.h"

#include <openssl/evp.h>
#include <zlib.h>

#define TEXT_LIMIT 512

/* After the prefix, in base64: pin, proof, time, kind, name, NUL, CRC-32 of all those. */
char *token_format(const struct token *token)
{
    AUTO(buffer) struct buffer packed = {0};
    uint8_t text[TEXT_LIMIT];

    buffer_append(&packed, token->pin, sizeof(token->pin));
    buffer_append(&packed, token->proof, sizeof(token->proof));
    buffer_append(&packed, &token->issued, sizeof(token->issued));
    buffer_append(&packed, &(uint8_t){token->is_group}, 1);
    buffer_append(&packed, token->name, strlen(token->name) + 1);
    buffer_append(&packed, &(uint32_t){crc32_z(0, packed.bytes, packed.size)}, sizeof(uint32_t));
    EVP_EncodeBlock(text, packed.bytes, (int)packed.size);
    return text_format(TOKEN_PREFIX "%s", (const char *)text);
}

static bool unpack(struct cursor cursor, struct token *token)
{
    const void *pin = cursor_take(&cursor, sizeof(token->pin));
    const void *proof = cursor_take(&cursor, sizeof(token->proof));

    *token = (struct token){.issued = (int64_t)cursor_u64(&cursor)};
    token->is_group = cursor_u8(&cursor);

    const char *name = cursor_string(&cursor);
    uint32_t sum = crc32_z(0, cursor.bytes, cursor.at);

    if (cursor_u32(&cursor) != sum || cursor.failed || strlen(name) > TOKEN_NAME_LIMIT)
        return false;
    memcpy(token->pin, pin, sizeof(token->pin));
    memcpy(token->proof, proof, sizeof(token->proof));
    memcpy(token->name, name, strlen(name) + 1);
    return true;
}

bool token_parse(const char *text, struct token *token, struct error *error)
{
    uint8_t packed[TEXT_LIMIT];
    int size = -1;

    if (text_starts_with(text, TOKEN_PREFIX) && strlen(text) < TEXT_LIMIT)
        size = EVP_DecodeBlock(packed, (const uint8_t *)text + strlen(TOKEN_PREFIX),
                               (int)(strlen(text) - strlen(TOKEN_PREFIX)));
    if (size >= 0 && unpack(cursor_over(packed, size), token))
        return true;
    error_set(error, text_starts_with(text, TOKEN_PREFIX) ? "the token is cut short or mistyped"
                                                          : "that is not a virtprof token");
    return error_remedy(error, "copy the whole line that 'virtprof token NAME' prints");
}
