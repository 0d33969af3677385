#include "host/collector/control_server.h"

#include "host/collector/connection_table.h"
#include "host/collector/dispatch.h"
#include "host/state/control_client.h"

#include <errno.h>
#include <unistd.h>

#define CLIENT_LIMIT 64
#define UNSENT_LIMIT (32 * MIB)

struct control_client {
    struct control_server *control_server;
    uint64_t id;
    struct wire *wire;
    struct event *readable, *writable;
    bool has_asked;
    struct connection *agent; /* that owes it replies, or NULL */
};

struct control_server {
    struct server *server;
    struct map clients; /* by id */
};

struct control_server *control_server_new(struct server *server)
{
    struct control_server *control_server = NEW(struct control_server);

    control_server->server = server;
    return control_server;
}

static void pass_on(struct control_client *client, Virtprof__Request *request)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    request->id = client->id;
    message.body_case = VIRTPROF__MESSAGE__BODY_REQUEST;
    message.request = request;
    dispatch_send(client->agent, &message);
}

static void ask_to_finish(struct control_client *client)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;

    request.question = VIRTPROF__QUESTION__QUESTION_FINISH;
    if (client->agent)
        pass_on(client, &request);
}

static void client_free(struct control_client *client)
{
    struct error error;

    ask_to_finish(client);
    wire_flush(client->wire, &error);
    map_remove(&client->control_server->clients, client->id);
    event_free(client->readable);
    event_free(client->writable);
    wire_free(client->wire);
    free(client);
}

void control_server_free(struct control_server *control_server)
{
    if (!control_server)
        return;
    while (control_server->clients.count)
        client_free(map_next(&control_server->clients, NULL)->value);
    map_release(&control_server->clients);
    free(control_server);
}

static bool send_reply(struct control_client *client, Virtprof__Reply *reply, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.run_id = NO_RUN;
    message.body_case = VIRTPROF__MESSAGE__BODY_REPLY;
    message.reply = reply;
    if (reply->is_last)
        client->agent = NULL;
    event_add(client->writable, NULL);
    return wire_queue(client->wire, client->control_server->server->codec, &message, error);
}

static void send_failure(struct control_client *client, struct error *error, int code)
{
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;
    struct error ignored;

    reply.is_last = true;
    reply.failure = error->message;
    reply.remedy = error->remedy;
    reply.code = code;
    send_reply(client, &reply, &ignored);
}

static void send_status(struct control_client *client)
{
    struct server *server = client->control_server->server;
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;
    Virtprof__Status status = VIRTPROF__STATUS__INIT;
    Virtprof__Health health = server->health;
    Virtprof__Push pushes[DESTINATION_LIMIT], *push_list[DESTINATION_LIMIT];
    AUTO(array) peer_list peers = connection_table_peers(server);
    struct error trouble = committer_trouble(server->committer), error;

    if (committer_describe(server->committer, &health))
        health.store_trouble = trouble.message;
    for (; server->pusher &&
           pusher_describe(server->pusher, status.n_pushes, &pushes[status.n_pushes]);
         status.n_pushes++)
        push_list[status.n_pushes] = &pushes[status.n_pushes];
    status.pushes = push_list;
    status.health = &health;
    status.peers = peers.items;
    status.n_peers = peers.count;
    reply.status = &status;
    reply.is_last = true;
    if (!send_reply(client, &reply, &error))
        send_failure(client, &error, 0);
}

static void ask_agent(struct control_client *client, Virtprof__Request *request)
{
    struct connection *agent =
        connection_table_find(client->control_server->server, request->guest);
    struct error error;

    if (!control_check_agent(agent ? &agent->ingest->peer : NULL, request->guest, &error)) {
        send_failure(client, &error, error.code);
        return;
    }
    client->agent = agent;
    pass_on(client, request);
}

static void receive(struct control_client *client, Virtprof__Request *request)
{
    if (request->question == VIRTPROF__QUESTION__QUESTION_FINISH) {
        ask_to_finish(client);
        return;
    }
    if (client->has_asked)
        return;
    client->has_asked = true;
    wire_queue_preamble(client->wire);
    if (request->question == VIRTPROF__QUESTION__QUESTION_STATUS)
        send_status(client);
    else
        ask_agent(client, request);
}

static bool receive_all(struct control_client *client)
{
    struct codec *codec = client->control_server->server->codec;
    struct error error;

    if (!wire_receive(client->wire, &error))
        return false;
    for (;;) {
        struct frame_result frame = wire_next(client->wire, codec, MIB, &error);

        if (frame.kind == FRAME_MESSAGE &&
            frame.message->body_case == VIRTPROF__MESSAGE__BODY_REQUEST)
            receive(client, frame.message->request);
        else if (frame.kind != FRAME_PREAMBLE)
            return frame.kind == FRAME_INCOMPLETE;
    }
}

static void on_event(UNUSED int fd, short what, void *context)
{
    struct control_client *client = context;
    struct error error;

    if (((what & EV_READ) && !receive_all(client)) || !wire_flush(client->wire, &error))
        client_free(client);
    else if (!wire_unsent(client->wire))
        event_del(client->writable);
}

void control_server_accept(struct control_server *control_server, int fd)
{
    struct server *server = control_server->server;

    if (control_server->clients.count >= CLIENT_LIMIT) {
        close(fd);
        return;
    }

    struct control_client *client = NEW(struct control_client);

    client->control_server = control_server;
    client->id = ++server->last_number;
    client->wire = wire_new(fd, NULL);
    client->readable =
        must_have(event_new(server->events, fd, EV_READ | EV_PERSIST, on_event, client));
    client->writable =
        must_have(event_new(server->events, fd, EV_WRITE | EV_PERSIST, on_event, client));
    event_add(client->readable, NULL);
    map_put(&control_server->clients, client->id, client);
}

void control_server_relay(struct control_server *control_server, const struct connection *from,
                          Virtprof__Reply *reply)
{
    struct control_client *client = map_get(&control_server->clients, reply->id);
    struct error error;

    if (!client || client->agent != from)
        return;
    if (wire_unsent(client->wire) > UNSENT_LIMIT)
        error_set(&error, "the recording came faster than it was read");
    else if (send_reply(client, reply, &error))
        return;
    ask_to_finish(client);
    send_failure(client, &error, 0);
}

void control_server_lose(struct control_server *control_server, const struct connection *connection)
{
    struct error error;

    MAP_EACH (entry, &control_server->clients) {
        struct control_client *client = entry->value;

        if (client->agent != connection)
            continue;
        error_set(&error, "the link to %s broke", connection_name(connection));
        send_failure(client, &error, EPIPE);
    }
}
