#include "host/collector/control_server.h"

#include "host/collector/connection_table.h"
#include "host/collector/dispatch.h"

#include <errno.h>
#include <unistd.h>

#define CLIENT_LIMIT 64
#define UNSENT_LIMIT (32 * MIB)

struct client {
    struct switchboard *switchboard;
    uint64_t id;
    struct wire *wire;
    struct event *readable, *writable;
    bool has_asked;
    struct connection *agent; /* that owes it replies, or NULL */
};

struct switchboard {
    struct hub *hub;
    struct map clients; /* by id */
};

struct switchboard *switchboard_new(struct hub *hub)
{
    struct switchboard *switchboard = NEW(struct switchboard);

    switchboard->hub = hub;
    return switchboard;
}

static void pass_on(struct client *client, Virtprof__Request *request)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    request->id = client->id;
    message.body_case = VIRTPROF__MESSAGE__BODY_REQUEST;
    message.request = request;
    dialogue_say(client->agent, &message);
}

static void ask_to_finish(struct client *client)
{
    Virtprof__Request request = VIRTPROF__REQUEST__INIT;

    request.question = VIRTPROF__QUESTION__QUESTION_FINISH;
    if (client->agent)
        pass_on(client, &request);
}

static void client_free(struct client *client)
{
    struct error error;

    ask_to_finish(client);
    wire_flush(client->wire, &error);
    map_remove(&client->switchboard->clients, client->id);
    event_free(client->readable);
    event_free(client->writable);
    wire_free(client->wire);
    free(client);
}

void switchboard_free(struct switchboard *switchboard)
{
    if (!switchboard)
        return;
    while (switchboard->clients.count)
        client_free(map_next(&switchboard->clients, NULL)->value);
    map_release(&switchboard->clients);
    free(switchboard);
}

static bool send_reply(struct client *client, Virtprof__Reply *reply, struct error *error)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;

    message.run_id = NO_RUN;
    message.body_case = VIRTPROF__MESSAGE__BODY_REPLY;
    message.reply = reply;
    if (reply->is_last)
        client->agent = NULL;
    event_add(client->writable, NULL);
    return wire_queue(client->wire, client->switchboard->hub->codec, &message, error);
}

static void send_failure(struct client *client, struct error *error, int code)
{
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;
    struct error ignored;

    reply.is_last = true;
    reply.failure = error->message;
    reply.remedy = error->remedy;
    reply.code = code;
    send_reply(client, &reply, &ignored);
}

static void send_status(struct client *client)
{
    struct hub *hub = client->switchboard->hub;
    Virtprof__Reply reply = VIRTPROF__REPLY__INIT;
    Virtprof__Status status = VIRTPROF__STATUS__INIT;
    Virtprof__Health health = hub->health;
    AUTO(array) peer_list peers = roster_peers(hub);
    struct error trouble = committer_trouble(hub->committer), error;

    if (committer_describe(hub->committer, &health))
        health.store_trouble = trouble.message;
    status.health = &health;
    status.peers = peers.items;
    status.n_peers = peers.count;
    reply.status = &status;
    reply.is_last = true;
    if (!send_reply(client, &reply, &error))
        send_failure(client, &error, 0);
}

static void ask_agent(struct client *client, Virtprof__Request *request)
{
    struct connection *agent = roster_find(client->switchboard->hub, request->guest);
    struct error error;

    if (!agent) {
        error_set(&error, "no agent named '%s' is connected", request->guest);
        error_remedy(&error, "'virtprof guests' lists those that are");
        send_failure(client, &error, ENOENT);
    } else if (!agent->intake->peer.allows_control) {
        error_set(&error, "the agent in %s does not allow control", request->guest);
        error_remedy(&error, "in the guest, run 'virtprof-agent stream' with --allow-control");
        send_failure(client, &error, EPERM);
    } else {
        client->agent = agent;
        pass_on(client, request);
    }
}

static void hear(struct client *client, Virtprof__Request *request)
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

static bool hear_all(struct client *client)
{
    struct codec *codec = client->switchboard->hub->codec;
    struct error error;

    if (!wire_receive(client->wire, &error))
        return false;
    for (;;) {
        struct frame_result frame = wire_next(client->wire, codec, MIB, &error);

        if (frame.kind == FRAME_MESSAGE &&
            frame.message->body_case == VIRTPROF__MESSAGE__BODY_REQUEST)
            hear(client, frame.message->request);
        else if (frame.kind != FRAME_PREAMBLE)
            return frame.kind == FRAME_INCOMPLETE;
    }
}

static void on_event(UNUSED int fd, short what, void *context)
{
    struct client *client = context;
    struct error error;

    if (((what & EV_READ) && !hear_all(client)) || !wire_flush(client->wire, &error))
        client_free(client);
    else if (!wire_unsent(client->wire))
        event_del(client->writable);
}

void switchboard_accept(struct switchboard *switchboard, int fd)
{
    struct hub *hub = switchboard->hub;

    if (switchboard->clients.count >= CLIENT_LIMIT) {
        close(fd);
        return;
    }

    struct client *client = NEW(struct client);

    client->switchboard = switchboard;
    client->id = ++hub->last_number;
    client->wire = wire_new(fd, NULL);
    client->readable =
        must_have(event_new(hub->events, fd, EV_READ | EV_PERSIST, on_event, client));
    client->writable =
        must_have(event_new(hub->events, fd, EV_WRITE | EV_PERSIST, on_event, client));
    event_add(client->readable, NULL);
    map_put(&switchboard->clients, client->id, client);
}

void switchboard_relay(struct switchboard *switchboard, const struct connection *from,
                       Virtprof__Reply *reply)
{
    struct client *client = map_get(&switchboard->clients, reply->id);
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

void switchboard_lose(struct switchboard *switchboard, const struct connection *connection)
{
    struct error error;

    MAP_EACH (entry, &switchboard->clients) {
        struct client *client = entry->value;

        if (client->agent != connection)
            continue;
        error_set(&error, "the link to %s broke", connection_name(connection));
        send_failure(client, &error, EPIPE);
    }
}
