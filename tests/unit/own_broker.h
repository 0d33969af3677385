/* A broker through which a test reads its own process, as a worker reads a target. */
#pragma once

/* For cmocka's groups. */
int own_broker_start(void **state);
int own_broker_stop(void **state);
