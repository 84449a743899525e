/* Accepts clients, reads their requests and writes their answers. */
#include "inspect/service.h"

#include <sys/socket.h>

#include "io/json_text.h"

enum {
    CLIENT_MS = 10000, /* for its request and its answer together */
    RETRY_MS = 100     /* no event tells when there are descriptors again */
};

static void drop(void *context)
{
    service_client *client = context;
    if (client->accepted_ns == 0)
        return;
    loop_drop(client->owner->loop, &client->socket);
    loop_arm(client->owner->loop, &client->expiry, NO_DEADLINE);
    free(client->answer);
    *client = (service_client){0};
}

static void send_more(service_client *client)
{
    ssize_t sent = send(client->socket.fd, client->answer + client->sent_bytes, client->size_bytes - client->sent_bytes,
                        MSG_NOSIGNAL);
    bool has_failed = sent < 0 && errno != EAGAIN;
    client->sent_bytes += sent > 0 ? (size_t)sent : 0;
    if (has_failed || client->sent_bytes == client->size_bytes ||
        !loop_watch(client->owner->loop, &client->socket, EPOLLOUT))
        drop(client);
}

static void read_request(service_client *client)
{
    service *self = client->owner;
    char request[2];
    ssize_t got = recv(client->socket.fd, request, sizeof request, 0);
    if (got < 0 && errno == EAGAIN && loop_watch(self->loop, &client->socket, EPOLLIN))
        return;
    if (got != 1 || (*request != REQUEST_STATUS && *request != REQUEST_STACKS)) {
        drop(client);
        return;
    }
    client->request = (unsigned char)*request;
    loop_watch(self->loop, &client->socket, 0);
    self->on_request(self->context, (endpoint_request)client->request);
}

static void on_client(void *context, uint32_t events)
{
    (void)events;
    service_client *client = context;
    if (client->answer)
        send_more(client);
    else
        read_request(client);
}

static bool awaits_answer(const service_client *client)
{
    return client->request != 0 && !client->answer;
}

/* A free place; or else that of the oldest client which is itself the one that is slow; or NULL. */
static service_client *find_place(service *self)
{
    service_client *best = NULL;
    for (service_client *each = self->clients; each < self->clients + SERVICE_MOST_CLIENTS; each++) {
        if (!awaits_answer(each) && (!best || each->accepted_ns < best->accepted_ns))
            best = each;
    }
    return best;
}

static void listen_again(void *context)
{
    service *self = context;
    if (!loop_watch(self->loop, &self->listener, EPOLLIN))
        loop_arm(self->loop, &self->retry, deadline_after_ms(RETRY_MS));
}

static void on_listener(void *context, uint32_t events)
{
    (void)events;
    service *self = context;
    service_client *client = find_place(self);
    int fd = client ? endpoint_accept(self->endpoint) : -1;
    if (fd >= 0) {
        drop(client);
        *client = (service_client){
            self, {fd, on_client, client, 0}, {.expired = drop, .context = client}, .accepted_ns = clock_now_ns()};
        loop_arm(self->loop, &client->expiry, deadline_after_ms(CLIENT_MS));
        read_request(client);
    } else if (!client || (errno != EACCES && errno != EAGAIN)) {
        loop_watch(self->loop, &self->listener, 0);
        loop_arm(self->loop, &self->retry, deadline_after_ms(RETRY_MS));
    }
}

void service_open(service *self)
{
    self->listener = (watch){self->endpoint->fd, on_listener, self, 0};
    self->retry = (timer){.expired = listen_again, .context = self};
    if (self->listener.fd >= 0)
        listen_again(self);
}

void service_close(service *self)
{
    for (size_t i = 0; i < SERVICE_MOST_CLIENTS; i++)
        drop(&self->clients[i]);
}

void service_answer(service *self, endpoint_request request, json_t *answer)
{
    for (service_client *each = self->clients; each < self->clients + SERVICE_MOST_CLIENTS; each++) {
        if (!awaits_answer(each) || each->request != (int)request)
            continue;
        each->answer = json_dump_line(answer, &each->size_bytes);
        if (each->answer)
            send_more(each);
        else
            drop(each);
    }
    json_decref(answer);
}
