#include "proto/long_name.h"

#include "proto/segment.h"

#include <openssl/evp.h>
#include <string.h>
#include <zstd.h>

#define SEPARATOR '~'
#define PACKED_LIMIT ((STRING_SIZE_LIMIT - 64) / 4 * 3)
#define LEVEL 9

char *long_name_pack(const char *name)
{
    size_t size = name ? strnlen(name, LONG_NAME_LIMIT + 1) : 0;
    uint8_t packed[PACKED_LIMIT];

    if (size <= STRING_SIZE_LIMIT || size > LONG_NAME_LIMIT)
        return NULL;
    size = ZSTD_compress(packed, sizeof(packed), name, size, LEVEL);
    if (ZSTD_isError(size))
        return NULL;

    char *text = duplicate(name, STRING_SIZE_LIMIT);
    char *encoded = text + STRING_SIZE_LIMIT - 4 * howmany(size, 3);

    encoded[-1] = SEPARATOR;
    EVP_EncodeBlock((uint8_t *)encoded, packed, (int)size);
    return text;
}

char *long_name_unpack(const char *text)
{
    const char *separator =
        text && strlen(text) == STRING_SIZE_LIMIT ? strrchr(text, SEPARATOR) : NULL;
    uint8_t packed[STRING_SIZE_LIMIT];
    int padded_size = separator ? EVP_DecodeBlock(packed, (const uint8_t *)separator + 1,
                                                  (int)strlen(separator + 1))
                                : 0;

    if (padded_size <= 0)
        return NULL;

    size_t size = ZSTD_findFrameCompressedSize(packed, padded_size);
    AUTO_FREE char *name = reallocate(NULL, LONG_NAME_LIMIT, 1);

    if (!ZSTD_isError(size))
        size = ZSTD_decompress(name, LONG_NAME_LIMIT, packed, size);
    return ZSTD_isError(size) ? NULL : duplicate(name, size);
}
