/* The watchdog tells a supervisor that answers from one that does not. */
#include "supervision/watchdog.h"

#include "base/scoped.h"
#include "base/wait.h"
#include "ipc/socket.h"
#include "support/harness.h"

static bool expires_at_deadline(watchdog *dog)
{
    dog->deadline_ns = clock_now_ns();
    return watchdog_has_expired(dog);
}

TEST(it_asks_only_once_it_is_due_and_expires_only_when_an_answer_is_missing)
{
    int ends[2];
    ck_assert(socket_pair(ends));
    scoped_fd own_fd = ends[0];
    scoped_fd peer_fd = ends[1];
    watchdog dog = {.socket_fd = own_fd, .deadline_ns = NO_DEADLINE};
    watchdog_arm(&dog, 3600000);
    ck_assert(!watchdog_has_expired(&dog) && !socket_discard(peer_fd));

    watchdog_arm(&dog, 0);
    ck_assert(!watchdog_has_expired(&dog));
    int64_t deadline_ns = dog.deadline_ns;
    watchdog_arm(&dog, 0); /* more Ctrl-C leaves the time for an answer as it is */
    ck_assert_int_eq(dog.deadline_ns, deadline_ns);
    for (int round = 0; round < 3; round++) {
        ck_assert(socket_discard(peer_fd) && socket_send(peer_fd, "", 1, NULL, 0));
        ck_assert(!expires_at_deadline(&dog));
    }
    ck_assert(expires_at_deadline(&dog));
}
