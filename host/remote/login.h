/* From a new connection to an agent that waits for packets, by way of login.sh. */
#pragma once

#include "host/remote/ssh.h"

/* Copies the agent over if it is not there. With `sudo`, may ask at the terminal for a password. */
bool login_start_agent(struct ssh *ssh, bool sudo, struct error *error);
