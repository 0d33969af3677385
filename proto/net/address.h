/* Where a collector is: unix:PATH, serial[:NAME], vsock:[CID:]PORT or tls:HOST:PORT. */
#pragma once

#include "common/error.h"

#define SERIAL_PORT_NAME "org.virtprof.0"

enum transport {
    TRANSPORT_UNIX,
    TRANSPORT_SERIAL,
    TRANSPORT_VSOCK,
    TRANSPORT_TLS,
};

struct address {
    enum transport transport;
    char text[320]; /* as it was typed */
    char name[256]; /* the path, the serial port's name or device, or the host */
    uint32_t port;
    uint32_t cid;
    bool has_cid;
};

/* A failure is a usage error. */
bool address_parse(const char *text, struct address *address, struct error *error);

/* For the host of a URL: whether what is sent there stays on this machine. */
bool host_is_loopback(const char *host);
