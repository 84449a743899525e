/* The server, with no processes: the test holds the ranks' ends of the control sockets. */
#include "server/server.h"

#include <string.h>
#include <sys/resource.h>

#include "io/say.h"
#include "store_support.h"

enum {
    RANKS = 3
};

static plan_rig *rig;
static loop events;
static store bundles;
static publications published;
static gpu_owner gpu;
static control_block shared;
static server serving;
static int rank_fds[RANKS], payload_fd;
static const char *said = "";
static message answer;

static void on_said(void *context, const char *text, size_t size_bytes)
{
    (void)context;
    said = test_format("%s%.*s", said, (int)size_bytes, text);
}

static void on_failure(void *context)
{
    (void)context;
    ck_abort_msg("%s", rankrun_last_error());
}

static void start(void)
{
    rig = three_ranks();
    say_redirect(on_said, NULL);
    assert_ok(loop_open(&events));
    assert_ok(control_block_create(&(node_shape){.local_size = RANKS, .node_count = 1}, &shared, &payload_fd));
    gpu = (gpu_owner){.allocator_fd = payload_fd}; /* with an allocator socket, no GPU owner is started */
    published = (publications){&bundles, &rig->plan, .host = rig->host};
    serving = (server){&events, &bundles, &gpu, &shared, RANKS, .on_failure = on_failure, .published = &published};
    assert_ok(server_open(&serving));
    for (int i = 0; i < RANKS; i++) {
        assert_ok(server_connect(&serving, i, &rank_fds[i]));
        ck_assert(server_listen(&serving, i));
    }
}

static void finish(void)
{
    message_close(&answer);
    server_end_attempt(&serving);
    server_close(&serving);
    for (int i = 0; i < RANKS; i++)
        fd_close(&rank_fds[i]);
    close(payload_fd);
    publications_close(&published);
    store_close(&bundles);
    control_block_close(&shared);
    loop_close(&events);
    plan_rig_free(rig);
}

/* Takes the rank's next message into `answer`, and returns its kind, or 0 if there is none. */
static int receive(int rank)
{
    message_close(&answer);
    assert_ok(message_take(rank_fds[rank], MSG_DONTWAIT, &answer));
    return answer.head ? answer.head->kind : 0;
}

/* `fd` goes along unless it is -1. Returns as receive() does. */
static int send_bytes(int rank, const void *data, size_t size_bytes, int fd)
{
    ck_assert(socket_send(rank_fds[rank], data, size_bytes, &(fd_list){{fd}, fd >= 0}, 0));
    loop_turn(&events, false);
    return receive(rank);
}

static int ask(int rank, message_kind kind, int value, int fd)
{
    message_head head = message_head_of(kind, value);
    return send_bytes(rank, &head, sizeof head, fd);
}

static void assert_refused(int rank, message_kind kind, int value, int fd)
{
    ck_assert_int_eq(ask(rank, kind, value, fd), MESSAGE_ERROR);
    ck_assert_uint_eq(answer.head->serial, kind);
}

TEST(the_model_is_sent_from_when_it_is_whole_until_the_rank_has_taken_it)
{
    start();
    assert_refused(0, MESSAGE_MODEL, 0, -1);
    ck_assert_int_eq(ask(0, MESSAGE_MODEL_TAKEN, 0, -1), 0);
    assert_ok(store_add(&bundles, STORE_MODEL, &rig->layout, STORE_FOR_ATTEMPT));
    store_entry *model = store_find(&bundles, STORE_MODEL);
    put_segment(model, &rig->layout, rig->layout.snapshot_segment);
    assert_refused(0, MESSAGE_MODEL, 0, -1);
    int live_fd = put_segment(model, &rig->layout, rig->layout.live_segment);

    uint32_t seen = futex_event_read(&shared.slots[0].mail);
    ck_assert(ask(0, MESSAGE_MODEL, 0, -1) == MESSAGE_MODEL && answer.fds.count == 3);
    ck_assert_uint_ne(futex_event_read(&shared.slots[0].mail), seen);
    ck_assert(ask(1, MESSAGE_MODEL, 0, -1) == MESSAGE_MODEL && answer.fds.count == 2);
    ck_assert(ask(0, MESSAGE_MODEL_TAKEN, 0, -1) == 0 && !is_open(live_fd));
    assert_refused(0, MESSAGE_MODEL, 0, -1);
    finish();
}

TEST(a_rank_that_finalizes_or_is_disconnected_releases_every_bundle)
{
    start();
    whole_bundle model = add_whole(&bundles, STORE_MODEL, &rig->layout, STORE_FOR_ATTEMPT);
    whole_bundle other = add_whole(&bundles, "other", &rig->layout, STORE_FOR_ATTEMPT);
    ask(0, MESSAGE_FINALIZED, 0, -1);
    ck_assert(!is_open(model.live_fd) && !is_open(other.live_fd));
    server_disconnect(&serving, 1);
    ck_assert(is_open(model.snapshot_fd));
    server_disconnect(&serving, 2);
    ck_assert(!is_open(model.snapshot_fd) && !is_open(other.snapshot_fd));
    finish();
}

/* The descriptors of a MESSAGE_PUBLISH for one tensor of a MiB. */
static fd_list make_publishable(uint64_t memory_bytes, bool is_sealed)
{
    scoped(table_free) table one = {0};
    fd_list fds = {{-1, io_memfd("test", memory_bytes)}, 2};
    assert_ok(table_build(&(tensor_info){"w", (int64_t[]){MIB}, MIB, RANKRUN_U8, 1, 0}, 1, NULL, 1, &one));
    assert_ok(table_export(&one, &fds.fds[0]));
    ck_assert(!is_sealed || io_seal(fds.fds[1]));
    return fds;
}

static void send_named(int rank, message_kind kind, const char *text, size_t text_bytes, const fd_list *fds)
{
    struct {
        message_head head;
        char text[32];
    } named = {message_head_of(kind, 0), ""};
    memcpy(named.text, text, text_bytes);
    ck_assert(socket_send(rank_fds[rank], &named, sizeof named.head + text_bytes, fds, 0));
}

/* Returns the status of the answer, and makes its message the last error. */
static rankrun_status take_answer(int rank)
{
    loop_turn(&events, false);
    int kind = receive(rank);
    ck_assert_int_ne(kind, 0);
    return kind == MESSAGE_ERROR ? protocol_take_error(answer.head, answer.size_bytes) : RANKRUN_OK;
}

#define ASK_NAMED(rank, kind, text, fds) (send_named(rank, kind, text, sizeof(text), fds), take_answer(rank))

TEST(a_published_bundle_is_announced_and_is_not_held_for_a_rank_that_was_gone_by_then)
{
    start();
    scoped(fd_list_close) fd_list fds = make_publishable(MIB, true);
    control_block_depart(&shared, 2, SLOT_EXITED);
    assert_ok(ASK_NAMED(1, MESSAGE_LOOKUP, "x", NULL));
    ck_assert_int_eq(answer.head->value, LOOKUP_ABSENT);
    assert_ok(ASK_NAMED(0, MESSAGE_PUBLISH, "x", &fds));
    ck_assert_uint_eq(atomic_load(&shared.header->publications), 1);
    assert_ok(ASK_NAMED(1, MESSAGE_LOOKUP, "x", NULL));
    ck_assert_int_eq(answer.head->value, LOOKUP_LOADING);

    const publication *added = publications_take_unloaded(&published);
    int snapshot_fd = put_segment(added->entry, &added->layout, added->layout.snapshot_segment);
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(ASK_NAMED(rank, MESSAGE_LOOKUP, "x", NULL));
        ck_assert(answer.head->value == LOOKUP_FOUND && is_open(snapshot_fd));
        send_named(rank, MESSAGE_TAKEN, "x", sizeof "x", NULL);
        loop_turn(&events, false);
    }
    ck_assert(!is_open(snapshot_fd));
    finish();
}

TEST(a_publication_that_cannot_fit_in_memory_is_over_a_limit)
{
    start();
    scoped(fd_list_close) fd_list fds = make_publishable(MIB, true);
    published.host.memory_limit_bytes = 3 * MIB;
    assert_fails(ASK_NAMED(0, MESSAGE_PUBLISH, "x\0clone", &fds), RANKRUN_E_LIMIT, "not enough memory");
    assert_ok(ASK_NAMED(0, MESSAGE_PUBLISH, "x\0cow", &fds));
    finish();
}

TEST(a_publication_whose_descriptors_cannot_be_received_is_refused)
{
    start();
    scoped(fd_list_close) fd_list fds = make_publishable(MIB, true);
    struct rlimit usual;
    send_named(0, MESSAGE_PUBLISH, "x", sizeof "x", &fds);
    ck_assert(getrlimit(RLIMIT_NOFILE, &usual) == 0 &&
              setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, usual.rlim_max}) == 0);
    rankrun_status status = take_answer(0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_fails(status, RANKRUN_E_LIMIT, "the hard limit");
    finish();
}

TEST(a_malformed_publication_is_refused)
{
    start();
    scoped(fd_list_close) fd_list sound = make_publishable(MIB, true);
    scoped(fd_list_close) fd_list unsealed = make_publishable(MIB, false);
    scoped(fd_list_close) fd_list too_small = make_publishable(KIB, true);
    ck_assert_int_ne(ASK_NAMED(0, MESSAGE_PUBLISH, "x", NULL), RANKRUN_OK);
    ck_assert_int_ne(ASK_NAMED(0, MESSAGE_PUBLISH, "x", &unsealed), RANKRUN_OK);
    assert_fails(ASK_NAMED(0, MESSAGE_PUBLISH, "x", &too_small), RANKRUN_E_INVALID, "does not match its memory");
    const message_kind kinds[] = {MESSAGE_PUBLISH, MESSAGE_LOOKUP, MESSAGE_TAKEN};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        ck_assert_int_ne(ASK_NAMED(0, kinds[i], STORE_MODEL, &sound), RANKRUN_OK);
        send_named(0, kinds[i], "no end", strlen("no end"), &sound);
        ck_assert_int_ne(take_answer(0), RANKRUN_OK);
    }
    ck_assert_ptr_null(published.first);
    finish();
}

TEST(a_rank_whose_socket_is_full_is_not_waited_for)
{
    start();
    add_whole(&bundles, STORE_MODEL, &rig->layout, STORE_FOR_ATTEMPT);
    message_head head = message_head_of(MESSAGE_MODEL, 0);
    while (socket_send(serving.connections[0].control.fd, &head, sizeof head, NULL, MSG_DONTWAIT))
        continue;
    ask(0, MESSAGE_MODEL, 0, -1);
    while (socket_discard(rank_fds[0]))
        continue;
    ck_assert_int_eq(socket_next_size(rank_fds[0], MSG_DONTWAIT), 0); /* so it does not wait for the answer either */
    finish();
}

TEST(an_outbox_leads_to_the_receivers_one_inbox_which_is_emptied_when_it_finalizes)
{
    start();
    scoped_fd inbox = -1;
    ck_assert_int_eq(ask(0, MESSAGE_OUTBOX, 2, -1), MESSAGE_OUTBOX);
    ck_assert(socket_send(answer.fds.fds[0], "a", 1, NULL, 0));
    ck_assert_int_eq(ask(1, MESSAGE_OUTBOX, 2, -1), MESSAGE_OUTBOX);
    ck_assert(socket_send(answer.fds.fds[0], "b", 1, NULL, 0));
    ck_assert_int_eq(receive(2), MESSAGE_INBOX);
    assert_ok(message_take_fd(&answer, &inbox));
    ck_assert(receive(2) == 0 && socket_discard(inbox) && socket_next_size(inbox, MSG_DONTWAIT) == 1);
    ask(2, MESSAGE_FINALIZED, 0, -1);
    ck_assert(!socket_discard(inbox) && atomic_load(&shared.header->in_flight) == 0);
    finish();
}

TEST(there_is_no_outbox_to_a_rank_that_is_gone_or_does_not_exist)
{
    start();
    control_block_depart(&shared, 1, SLOT_FINALIZED);
    const int receivers[] = {1, -1, RANKS};
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        ck_assert_int_eq(ask(0, MESSAGE_OUTBOX, receivers[i], -1), MESSAGE_BUSY);
        ck_assert(answer.head->serial == MESSAGE_OUTBOX && answer.head->value == receivers[i]);
    }
    finish();
}

TEST(a_spooled_bundle_outlives_its_sender_and_is_sent_once_when_it_is_fetched)
{
    start();
    ck_assert_int_eq(ask(1, MESSAGE_SPOOL, 2, payload_fd), 0);
    ck_assert_int_eq(ask(1, MESSAGE_SPOOL, 0, payload_fd), 0); /* never fetched */
    ck_assert_int_eq(ask(1, MESSAGE_SPOOL, RANKS, payload_fd), 0);
    server_disconnect(&serving, 1);
    ck_assert_int_eq(receive(2), 0);
    atomic_store(&control_block_queue(&shared, 2, 1)->fetch, FETCH_ASKED);
    ck_assert_int_eq(ask(2, MESSAGE_FETCH, 1, -1), MESSAGE_BUNDLE);
    ck_assert(answer.head->value == 1 && inode_of(answer.fds.fds[0]) == inode_of(payload_fd));
    ck_assert_int_eq(ask(2, MESSAGE_FETCH, 1, -1), 0);
    finish();
}

TEST(the_allocator_socket_is_handed_out)
{
    start();
    ck_assert_int_eq(ask(0, MESSAGE_ALLOCATOR, 0, -1), MESSAGE_ALLOCATOR);
    ck_assert(inode_of(answer.fds.fds[0]) == inode_of(gpu.allocator_fd));
    finish();
}

TEST(a_fault_that_was_sent_just_before_the_end_is_kept)
{
    start();
    fault_message fault = {.head = message_head_of(MESSAGE_FAULT, 4711)};
    memset(&fault.name, 'x', sizeof fault.name);
    ck_assert(socket_send(rank_fds[1], &fault, sizeof fault, NULL, 0));
    fd_close(&rank_fds[1]);
    server_disconnect(&serving, 1);
    const fault_message *kept = serving.connections[1].fault;
    ck_assert(kept && kept->head.value == 4711 && strlen(kept->name.text) == sizeof kept->name.text - 1);
    finish();
}

TEST(a_rank_is_gone_when_its_lifeline_closes)
{
    start();
    int ends[2];
    ck_assert(socket_pair(ends));
    ask(1, MESSAGE_LIFELINE, 0, ends[0]);
    close(ends[0]);
    loop_turn(&events, false);
    ck_assert(!control_block_is_gone(&shared, 1));
    close(ends[1]);
    loop_turn(&events, false);
    ck_assert(control_block_is_gone(&shared, 1) && socket_next_size(rank_fds[1], MSG_DONTWAIT) == 0);
    finish();
}

TEST(a_warning_that_every_rank_would_give_is_said_once)
{
    start();
    say_set_level(SAY_NOTICE);
    ask(0, MESSAGE_STALLED, 0, -1);
    assert_contains(said, "rank 0 is waiting to send or receive");
    ask(0, MESSAGE_UNBOUND, EPERM, -1);
    assert_contains(said, strerror(EPERM));
    said = "";
    ask(1, MESSAGE_STALLED, 0, -1);
    ask(1, MESSAGE_UNBOUND, EPERM, -1);
    ck_assert_str_eq(said, "");
    ask(2, MESSAGE_UNSTARTED, ENOMEM, -1);
    assert_contains(said, "local rank 2 cannot wait for its start");
    finish();
}

TEST(a_malformed_request_is_refused_and_the_next_is_served)
{
    start();
    const int unknown[] = {0, MESSAGE_GO, MESSAGE_STALLED + 1, UINT16_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        assert_refused(0, (message_kind)unknown[i], 0, payload_fd);
    assert_refused(0, MESSAGE_FETCH, RANKS, -1);
    assert_refused(0, MESSAGE_FAULT, 0, -1);
    assert_refused(0, MESSAGE_LIFELINE, 0, -1);
    message_head head = message_head_of(MESSAGE_ALLOCATOR, 0);
    ck_assert_int_eq(send_bytes(0, &head, sizeof head - 1, payload_fd), 0);
    head.version++;
    ck_assert_int_eq(send_bytes(0, &head, sizeof head, -1), 0);
    ck_assert_int_eq(ask(0, MESSAGE_ALLOCATOR, 0, -1), MESSAGE_ALLOCATOR);
    finish();
}
