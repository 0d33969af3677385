/*
 * Debug files and mangled names come from guests, so they are parsed in a sandboxed child. A second
 * child opens the files for it, since a path may lead to a file system that does not answer. Each
 * starts when it is first needed, and again after it has failed. For one thread only.
 */
#pragma once

#include "common/process/channel.h"

enum parser_request {
    PARSE_FILE = 1,  /* the one just opened; gives its number, worth, build ID and two links */
    PARSE_CLOSE,     /* a number */
    PARSE_ATTACH,    /* a number, and that of its supplement */
    PARSE_NAME,      /* a number and an address; gives a string */
    PARSE_PLACES,    /* the same; gives an enum places_reply, and what that says */
    PARSE_SPLIT,     /* the same; gives whether the file just opened completes the unit there */
    PARSE_CHECKSUMS, /* the same; gives those of the source files of the unit there */
    PARSE_DEMANGLE,  /* a string; gives one */
};

enum places_reply {
    PLACES_FOUND,      /* for each its line, function and file */
    PLACES_DAMAGED,    /* the same, as far as they can be read */
    PLACES_NEED_SPLIT, /* the file's name and the compiler's folder; then ask again */
};

/* Has the file opened for the next request. False unless it is a regular ELF file. */
bool parser_open_file(const char *path);
/*
 * Gives the reply, which lasts until the next call. If the parser crashes or hangs on it, this
 * warns of `subject`, and the cursor has failed.
 */
struct cursor parser_ask(enum parser_request request, const void *bytes, size_t size,
                         const char *subject);
/* Changes when the parser does, and its numbers are void. */
unsigned parser_generation(void);

/* In parser_service.c: the child's side. `opened` is where the files come from. */
void parser_serve(struct channel *parent, struct channel *opened);
