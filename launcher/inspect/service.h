/* Serves the endpoint's clients from the event loop. It never waits for one, and holds only a few at a time. */
#pragma once

#include "inspect/endpoint.h"
#include "io/loop.h"

enum {
    SERVICE_MOST_CLIENTS = 16
};

typedef struct {
    struct service *owner;
    watch socket;
    timer expiry;
    int64_t accepted_ns; /* 0 if the place is free */
    int request;         /* an endpoint_request, or 0 until it has come */
    char *answer;
    size_t size_bytes;
    size_t sent_bytes;
} service_client;

typedef struct service {
    /* Set these, and then call service_open(). Each request is to get a service_answer(), at once or later. */
    loop *loop;
    const endpoint *endpoint;
    void (*on_request)(void *context, endpoint_request request);
    void *context;

    watch listener;
    timer retry;
    service_client clients[SERVICE_MOST_CLIENTS];
} service;

void service_open(service *self);
void service_close(service *self);

/* Answers every client that waits with that request, and takes the reference. NULL drops those clients. */
void service_answer(service *self, endpoint_request request, json_t *answer);
