/* A job's endpoint: the socket on which it answers --status and --stacks. It has an abstract name, made from the
 * launcher's pid and start time, so it is local to the host and leaves no file. Any process can reach such a name, or
 * take it, so each end checks the other's user.
 *
 * A client sends one byte, a request. The answer is JSON, and ends with the stream. */
#pragma once

#include <jansson.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "config/config.h"

enum {
    ENDPOINT_VERSION = 1
};

typedef enum {
    REQUEST_STATUS = 's',
    REQUEST_STACKS = 'k'
} endpoint_request;

typedef struct {
    int fd; /* -1 if the job has none */
    pid_t launcher;
    int64_t started_ns;
    const command_setting *command;
} endpoint;

typedef struct {
    struct sockaddr_un name;
    socklen_t size_bytes;
} endpoint_address;

endpoint_address endpoint_address_of(pid_t launcher);

/* For this process, as the launcher. `self` is usable even if this fails. */
rankrun_status endpoint_open(endpoint *self, const command_setting *command);

/* Returns a non-blocking socket, or -1 with errno set: EACCES if the client was another user's. */
int endpoint_accept(const endpoint *self);

/* What every answer starts from. NULL if memory runs out. */
json_t *endpoint_describe_job(const endpoint *self, const char *state);

/* For a launcher that has no ranks and no event loop: gives the next client an answer that suits any request. */
void endpoint_answer_without_ranks(const endpoint *self, const char *state);

/* Returns a socket, or -1 with errno set: ECONNREFUSED if that is no launcher, EACCES if it is another user's. */
int endpoint_connect(pid_t launcher, int timeout_ms);
