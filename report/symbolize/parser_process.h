/*
 * Debug files and mangled names come from guests, so they are parsed in a sandboxed child. A second
 * child opens the files for it, since a path may lead to a file system that does not answer. Each
 * starts when it is first needed, and again after it has failed. For one thread only.
 */
#pragma once

#include "common/process/channel.h"

enum parser_request {
    PARSE_FILE = 1, /* the one just opened; gives its number, worth, build ID, and supplement's */
    PARSE_CLOSE,    /* a number */
    PARSE_ATTACH,   /* a number, and that of its supplement */
    PARSE_NAME,     /* a number and an address; gives a string */
    PARSE_PLACES,   /* the same; gives for each its line, function and file */
    PARSE_DEMANGLE, /* a string; gives one */
};

/* Has the file opened for the next PARSE_FILE. False unless it is a regular ELF file. */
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
