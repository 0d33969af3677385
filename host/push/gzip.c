/* With zlib, this took nearly as long as all the rest of pushing. */
#include "host/push/gzip.h"

#include <isa-l/igzip_lib.h>

#define LEVEL 1
#define WRAPPING_SIZE 64 /* gzip's header and trailer, at most */

struct gzipper {
    struct isal_zstream stream;
    _Alignas(16) uint8_t level_memory[ISAL_DEF_LVL1_DEFAULT];
};

struct gzipper *gzipper_new(void)
{
    return NEW(struct gzipper);
}

void gzipper_free(struct gzipper *gzipper)
{
    free(gzipper);
}

void gzip_append(struct gzipper *gzipper, const struct buffer *plain, struct buffer *out)
{
    struct isal_zstream *stream = &gzipper->stream;
    /* What does not shrink is stored, at five bytes for each block of 64 KiB. */
    size_t room = plain->size + plain->size / KIB + WRAPPING_SIZE;

    isal_deflate_stateless_init(stream);
    stream->level = LEVEL;
    stream->level_buf = gzipper->level_memory;
    stream->level_buf_size = sizeof(gzipper->level_memory);
    stream->gzip_flag = IGZIP_GZIP;
    stream->end_of_stream = true;
    stream->next_in = plain->bytes;
    stream->avail_in = plain->size;
    stream->next_out = buffer_reserve(out, room);
    stream->avail_out = room;
    if (isal_deflate_stateless(stream) != COMP_OK)
        must_have(NULL);
    out->size += room - stream->avail_out;
}
