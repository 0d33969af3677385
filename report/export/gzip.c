#include "report/export/gzip.h"

#include <zlib.h>

#define GZIP_WINDOW (16 + MAX_WBITS)
#define GZIP_MEMORY_LEVEL 8
#define STEP (64 * KIB)

struct gzipper {
    z_stream stream;
};

struct gzipper *gzipper_new(void)
{
    struct gzipper *gzipper = NEW(struct gzipper);

    if (deflateInit2(&gzipper->stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        must_have(NULL);
    return gzipper;
}

void gzipper_free(struct gzipper *gzipper)
{
    if (gzipper)
        deflateEnd(&gzipper->stream);
    free(gzipper);
}

void gzip_append(struct gzipper *gzipper, const struct buffer *plain, struct buffer *out)
{
    z_stream *stream = &gzipper->stream;

    deflateReset(stream);
    for (int status = Z_OK; status == Z_OK; out->size += STEP - stream->avail_out) {
        size_t left = plain->size - stream->total_in;

        stream->next_in = plain->bytes + stream->total_in;
        stream->avail_in = MIN(left, STEP);
        stream->next_out = buffer_reserve(out, STEP);
        stream->avail_out = STEP;
        status = deflate(stream, left <= STEP ? Z_FINISH : Z_NO_FLUSH);
    }
}
