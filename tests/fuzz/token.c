/* A token: the bytes as its text, and as the contents of one whose checksum is right. */
#include "proto/net/token.h"
#include "common/text.h"
#include "tests/fuzz/fuzz.h"

#include <openssl/evp.h>
#include <zlib.h>

static void parse(const char *text)
{
    struct token token, again;
    struct error error;

    if (!token_parse(text, &token, &error))
        return;

    AUTO_FREE char *formatted = token_format(&token);

    require(token_parse(formatted, &again, &error) && text_equal(token.name, again.name) &&
            token.issued == again.issued);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO_FREE char *typed = duplicate(bytes, size);
    AUTO_FREE uint8_t *encoded = allocate(2 * size + 16, 1);
    AUTO(buffer) struct buffer packed = {0};

    parse(typed);
    buffer_append(&packed, bytes, size);
    buffer_append(&packed, &(uint32_t){crc32_z(0, bytes, size)}, sizeof(uint32_t));
    EVP_EncodeBlock(encoded, packed.bytes, (int)packed.size);

    AUTO_FREE char *text = text_format(TOKEN_PREFIX "%s", (const char *)encoded);

    parse(text);
    return 0;
}
