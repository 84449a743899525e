/* Picks a port that stays free until a rank binds it, seconds later. The range is below the kernel's ephemeral ports,
 * so no outgoing connection takes it meanwhile. Other launchers are kept off by a name in the abstract socket
 * namespace, which the kernel frees however this one ends; holding the port itself would make a plain bind() fail. */
#include "supervision/port.h"

#include <netinet/in.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "launcher_api/base.h"

enum {
    FIRST_PORT = 20000,
    PORT_COUNT = 9000 /* short of torchrun's own defaults */
};

static uint64_t random_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) != sizeof number)
        number = (uint64_t)clock_now_ns() * 0x9e3779b97f4a7c15U ^ (uint64_t)getpid();
    return number;
}

void run_id_make(char *text, size_t capacity_bytes)
{
    snprintf(text, capacity_bytes, "%016llx", (unsigned long long)random_number());
}

/* If the system has no sockets of that family, none can be using the port. */
static bool is_in_use(int family, const void *address, socklen_t size_bytes)
{
    scoped_fd probe = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return probe >= 0 && bind(probe, (const struct sockaddr *)address, size_bytes) < 0 && errno == EADDRINUSE;
}

static bool port_is_free(int port)
{
    struct sockaddr_in any4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
    return !is_in_use(AF_INET, &any4, sizeof any4) && !is_in_use(AF_INET6, &any6, sizeof any6);
}

rankrun_status port_claim(int *port, int *claim_fd)
{
    uint64_t start = random_number() % PORT_COUNT;
    for (uint64_t tried = 0; tried < PORT_COUNT; tried++) {
        *port = FIRST_PORT + (int)((start + tried) % PORT_COUNT);
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rankrun-port-%d", *port);
        scoped_fd claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (claim < 0)
            return error_system("cannot claim a port");
        socklen_t size_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
        bool is_claimed = bind(claim, (struct sockaddr *)&name, size_bytes) < 0 && errno == EADDRINUSE;
        if (!is_claimed && port_is_free(*port)) {
            *claim_fd = fd_take(&claim);
            return RANKRUN_OK;
        }
    }
    return error_set(RANKRUN_E_LIMIT, "no port from %d to %d is free; give one with --master-port", FIRST_PORT,
                     FIRST_PORT + PORT_COUNT - 1);
}
