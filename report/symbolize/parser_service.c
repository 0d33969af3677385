/* What the sandboxed parser does for each request of parser_process.h. */
#include "common/array.h"
#include "report/symbolize/demangler.h"
#include "report/symbolize/dwarf_reader.h"
#include "report/symbolize/parser_process.h"

static ARRAY(struct dwarf_reader *) readers; /* by number */

static void append_text(struct buffer *reply, const char *text)
{
    buffer_append(reply, text ?: "", strlen(text ?: "") + 1);
}

static int take_opened(struct channel *opened)
{
    struct message file = {.fd = -1};

    /* The last is the one that is meant. Any before it were sent as their asker gave up. */
    for (struct message next; channel_receive(opened, 0, &next) == CHANNEL_MESSAGE; file = next)
        descriptor_auto(&file.fd);
    return file.fd;
}

static void parse_file(struct channel *opened, struct buffer *reply)
{
    AUTO_CLOSE int fd = take_opened(opened);
    struct dwarf_reader *reader = dwarf_reader_new(fd);

    if (!reader)
        return;

    struct cursor build_id = dwarf_reader_build_id(reader);
    struct supplement_link link = dwarf_reader_supplement_link(reader);

    buffer_append_uleb(reply, readers.count);
    buffer_append_uleb(reply, dwarf_reader_worth(reader));
    buffer_append_uleb(reply, build_id.size);
    buffer_append(reply, build_id.bytes, build_id.size);
    append_text(reply, dwarf_reader_debug_link(reader));
    append_text(reply, link.path);
    buffer_append(reply, link.build_id.bytes, link.build_id.size);
    ARRAY_PUSH(&readers, reader);
}

static void parse_places(struct dwarf_reader *reader, uint64_t address, struct buffer *reply)
{
    struct source_place places[INLINE_DEPTH_LIMIT];
    const char *name, *folder;

    if (dwarf_reader_lacks_split(reader, address, &name, &folder)) {
        buffer_append_uleb(reply, PLACES_NEED_SPLIT);
        append_text(reply, name);
        append_text(reply, folder);
        return;
    }

    size_t count = dwarf_reader_places(reader, address, places);

    buffer_append_uleb(reply, dwarf_reader_is_damaged(reader) ? PLACES_DAMAGED : PLACES_FOUND);
    for (size_t i = 0; i < count; i++) {
        buffer_append_uleb(reply, places[i].line);
        buffer_append_uleb(reply, places[i].start_line);
        append_text(reply, places[i].function);
        append_text(reply, places[i].file);
    }
}

static void ask_reader(struct message request, struct channel *opened, struct buffer *reply)
{
    AUTO_CLOSE int fd = request.type == PARSE_SPLIT ? take_opened(opened) : -1;
    uint64_t number = cursor_u64(&request.body), argument = cursor_u64(&request.body);
    struct dwarf_reader **reader = number < readers.count ? &readers.items[number] : NULL;

    if (!reader || !*reader)
        return;
    if (request.type == PARSE_NAME)
        append_text(reply, dwarf_reader_name(*reader, argument));
    else if (request.type == PARSE_PLACES)
        parse_places(*reader, argument, reply);
    else if (request.type == PARSE_CHECKSUMS)
        dwarf_reader_checksums(*reader, argument, reply);
    else if (request.type == PARSE_SPLIT)
        buffer_append_uleb(reply, dwarf_reader_add_split(*reader, argument, fd));
    else if (request.type == PARSE_ATTACH && argument < readers.count)
        dwarf_reader_attach(*reader, readers.items[argument]);
    else if (request.type == PARSE_CLOSE)
        dwarf_reader_free(TAKE(*reader));
}

void parser_serve(struct channel *parent, struct channel *opened)
{
    for (struct message request; channel_receive(parent, INT64_MAX, &request) == CHANNEL_MESSAGE;) {
        AUTO(buffer) struct buffer reply = {0};
        AUTO_FREE char *name =
            request.type == PARSE_DEMANGLE ? demangler_run(cursor_string(&request.body)) : NULL;

        if (request.type == PARSE_DEMANGLE)
            append_text(&reply, name);
        else if (request.type == PARSE_FILE)
            parse_file(opened, &reply);
        else
            ask_reader(request, opened, &reply);
        channel_send(parent, request.type, reply.bytes, reply.size, -1, NULL);
    }
}
