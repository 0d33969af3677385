#include "tests/unit/own_broker.h"

#include "agent/privileged/broker.h"

static struct broker *broker;
static struct broker_connection connection;

int own_broker_start(UNUSED void **state)
{
    static const struct selection everything = {.all = true};
    AUTO(array) pid_list found = {0};
    struct error error;

    broker = broker_new(&everything, 0, &found, &error);
    broker_connect(&connection);
    return !broker || !broker_admit_worker(broker, &connection, &error);
}

int own_broker_stop(UNUSED void **state)
{
    broker_connect(NULL);
    channel_release(&connection.channel);
    broker_free(broker);
    return 0;
}
