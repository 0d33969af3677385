/* gzip, at its fastest. */
#pragma once

#include "common/buffer.h"

/* Holds compression state. One thread can use it for any number of buffers. */
struct gzipper;

struct gzipper *gzipper_new(void);
void gzipper_free(struct gzipper *gzipper);
DEFINE_AUTO(gzipper)

/* For less than 4 GiB. */
void gzip_append(struct gzipper *gzipper, const struct buffer *plain, struct buffer *out);
