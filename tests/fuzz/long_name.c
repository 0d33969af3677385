/* A name too long for the stream: the input is tried as a name, and as the end of a packed one. */
#include "proto/long_name.h"
#include "common/text.h"
#include "proto/segment.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO_FREE char *input = duplicate(bytes, size);
    AUTO_FREE char *name = text_format("%*s", STRING_SIZE_LIMIT + 1, input);
    AUTO_FREE char *packed = long_name_pack(name), *unpacked = long_name_unpack(packed);

    require(!packed || (strlen(packed) == STRING_SIZE_LIMIT && text_equal(unpacked, name)));

    AUTO_FREE char *ending = text_format("~%.*s", STRING_SIZE_LIMIT - 1, input);
    AUTO_FREE char *forged = text_format("%*s", STRING_SIZE_LIMIT, ending);

    free(long_name_unpack(forged));
    return 0;
}
