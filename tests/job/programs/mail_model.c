/* A model-based test of bundles. Every rank plays the same seeded script on a model of the whole job, one step at a
 * time. The rank whose step it is also acts it out, and checks that each bundle it holds has what the model says. */
#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "scenario.h"

enum {
    RANKS = 4,
    STEPS = 1500,
    SLOTS = 4,
    QUEUE_LENGTH = 16,
    PLACES = 3, /* a page apart */
    PLACE_STRIDE = 600
};

/* A bundle that a rank holds, in the model. Those that share memory have the same index. */
typedef struct {
    rankrun_policy policy; /* 0: nothing is held */
    int memory;
} hold;

static struct {
    int64_t memories[STEPS][PLACES];
    int memory_count;
    hold holds[RANKS][SLOTS];
    hold queues[RANKS][RANKS][STEPS];
    int sent[RANKS][RANKS], received[RANKS][RANKS];
    bool has_exited[RANKS];
} model;

static rankrun_bundle *bundles[SLOTS];
static unsigned short seed[3];

static int pick(int choices)
{
    return (int)(nrand48(seed) % choices);
}

static int64_t *place_in(int slot, int place)
{
    return numbers_of(bundles[slot], "x") + (ptrdiff_t)place * PLACE_STRIDE;
}

static void check_holds(void)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        hold held = model.holds[rank][slot];
        REQUIRE(held.policy == 0 || rankrun_bundle_at(bundles[slot], 0)->policy == held.policy);
        for (int place = 0; held.policy != 0 && place < PLACES; place++)
            REQUIRE(*place_in(slot, place) == model.memories[held.memory][place]);
    }
}

static void play_create(int actor, int slot, int step)
{
    hold made = {(rankrun_policy)(RANKRUN_COW + pick(4)), model.memory_count++};
    for (int place = 0; place < PLACES; place++)
        model.memories[made.memory][place] = step;
    model.holds[actor][slot] = made;
    if (actor == rank)
        bundles[slot] = make_numbers(step, (int64_t)PLACES * PLACE_STRIDE, made.policy);
}

static void play_receive(int actor, int slot)
{
    int from = pick(RANKS);
    if (model.received[from][actor] < model.sent[from][actor]) {
        model.holds[actor][slot] = model.queues[from][actor][model.received[from][actor]++];
        if (actor == rank)
            OK(rankrun_recv(job, from, 0, &bundles[slot]));
    } else if (actor == rank && model.has_exited[from]) {
        REQUIRE(rankrun_recv(job, from, FOREVER, &bundles[slot]) == RANKRUN_E_PEER_GONE);
    } else if (actor == rank) {
        REQUIRE(rankrun_recv(job, from, 0, &bundles[slot]) == RANKRUN_E_TIMEOUT);
    }
}

static void play_send(int actor, int slot)
{
    hold held = model.holds[actor][slot], given = {(rankrun_policy)(RANKRUN_COW + pick(4)), held.memory};
    int to = pick(RANKS);
    if (model.has_exited[to])
        return;
    rankrun_status expected = RANKRUN_OK;
    if (model.sent[actor][to] - model.received[actor][to] == QUEUE_LENGTH)
        expected = RANKRUN_E_TIMEOUT;
    else if (given.policy == RANKRUN_SHARED && held.policy != RANKRUN_SHARED)
        expected = RANKRUN_E_INVALID;
    REQUIRE(actor != rank || rankrun_send(job, bundles[slot], to, given.policy, 0) == expected);
    if (expected != RANKRUN_OK)
        return;
    if (given.policy != RANKRUN_SHARED) {
        given.memory = model.memory_count++;
        memcpy(model.memories[given.memory], model.memories[held.memory], sizeof model.memories[0]);
    }
    model.queues[actor][to][model.sent[actor][to]++] = given;
}

/* A forked child's write shows only in shared memory. It then releases all that it inherited. */
static void play_write(int actor, int slot, int step, bool in_child)
{
    hold held = model.holds[actor][slot];
    int place = pick(PLACES);
    if (held.policy == RANKRUN_READONLY)
        return;
    pid_t child = actor == rank && in_child ? fork() : -1;
    if (child == 0)
        check_holds();
    if (child == 0 || (actor == rank && !in_child))
        *place_in(slot, place) = step;
    for (int each = 0; child == 0 && each < SLOTS; each++)
        rankrun_bundle_release(bundles[each]);
    if (child == 0)
        _exit(EXIT_SUCCESS);
    if (actor == rank && in_child)
        await_success(child);
    if (!in_child || held.policy == RANKRUN_SHARED)
        model.memories[held.memory][place] = step;
}

static void play_step(int actor, int step)
{
    int slot = pick(SLOTS), choice = pick(20);
    if (model.holds[actor][slot].policy == 0 && choice < 5) {
        play_create(actor, slot, step);
    } else if (model.holds[actor][slot].policy == 0) {
        play_receive(actor, slot);
    } else if (choice < 7) {
        play_send(actor, slot);
    } else if (choice < 14) {
        play_write(actor, slot, step, choice == 13);
    } else {
        model.holds[actor][slot].policy = 0;
        if (actor == rank) {
            rankrun_bundle_release(bundles[slot]);
            bundles[slot] = NULL;
        }
    }
    model.has_exited[actor] = step > STEPS / 2 && pick(STEPS / 4) == 0;
}

static void await_turn(_Atomic int *turn, int wanted)
{
    for (int now; (now = atomic_load(turn)) != wanted;)
        syscall(SYS_futex, turn, FUTEX_WAIT, now, NULL, NULL, 0);
}

static void random_script(void)
{
    int fd = open("turn", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(world_size == RANKS && fd >= 0 && ftruncate(fd, sizeof(int)) == 0);
    _Atomic int *turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(turn != MAP_FAILED);
    seed[1] = (unsigned short)scenario_number;
    int played = 0;
    for (int step = 0; step < STEPS; step++) {
        int actor = pick(RANKS);
        if (model.has_exited[actor])
            continue;
        if (actor == rank)
            await_turn(turn, played);
        play_step(actor, step);
        played++;
        if (actor != rank)
            continue;
        check_holds();
        atomic_store(turn, played);
        syscall(SYS_futex, turn, FUTEX_WAKE, RANKS, NULL, NULL, 0);
        if (model.has_exited[rank])
            _exit(EXIT_SUCCESS);
    }
    await_turn(turn, played);
}

int main(int argc, char **argv)
{
    return scenario_main(argc, argv, (scenario[]){{"random_script", random_script}, {NULL, NULL}});
}
