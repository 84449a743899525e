/* Fuzzes what arrives on a control socket. Each part of an input is a message, after a byte that says how many
 * descriptors come with it; but the first is the table of tensors that those lead to. The server gets the messages
 * as from a rank, and a rank gets them as the answer to its request for the model. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/scoped.h"
#include "fuzz/world.h"
#include "io/say.h"
#include "job/bundle.h"
#include "job/control.h"
#include "server/server.h"

enum {
    MOST_MESSAGES = 16,
    MOST_FDS = 4,
    MOST_KINDS = 56, /* some more than there are */
    SEGMENT_BYTES = 1 << 18
};

/* Two ranks, of which the first holds the model under all four policies. */
static const setup *planned_job(void)
{
    static char *argv[] = {"rankrun",
                           "--check",
                           "-n2",
                           "--model=m",
                           "--policy=embed.*=readonly",
                           "--policy=0:head.bias=shared",
                           "--policy=head.weight=clone"};
    static setup job;
    static bool is_planned;
    if (!is_planned)
        world_prepare(&job, COUNT_OF(argv), argv, (char *[]){NULL}, &is_planned);
    fuzz_require(is_planned, rankrun_last_error());
    return &job;
}

static segment segment_create(bool is_live)
{
    segment made = {io_memfd("fuzz", SEGMENT_BYTES), {.size_bytes = SEGMENT_BYTES, SEGMENT_HOST, is_live}};
    fuzz_require(made.fd >= 0 && (is_live || io_seal(made.fd)), strerror(errno));
    return made;
}

/* Returns the descriptor of the live segment. */
static int store_fill(store *bundles)
{
    const layout *laid = &planned_job()->layout;
    segment live = segment_create(true);
    fuzz_require_ok(store_add(bundles, STORE_MODEL, laid, STORE_FOR_ATTEMPT));
    fuzz_require_ok(store_put(store_find(bundles, STORE_MODEL), (size_t)laid->snapshot_segment, segment_create(false)));
    fuzz_require_ok(store_put(store_find(bundles, STORE_MODEL), (size_t)laid->live_segment, live));
    return live.fd;
}

static void add_seed(const void *first, size_t first_bytes, const message *second)
{
    const table *tensors = &planned_job()->layout.table;
    char seed[2048];
    char *end = stpcpy(mempcpy(seed, tensors->block, tensors->block_bytes), FUZZ_BREAK "\1");
    end = stpcpy(mempcpy(end, first, first_bytes), FUZZ_BREAK);
    *end++ = (char)second->fds.count;
    end = mempcpy(end, second->head, second->size_bytes);
    fuzz_add_seed((fuzz_bytes){seed, (size_t)(end - seed)});
}

static char *write_named(char *end, char fd_count, message_head head, const char *text, size_t text_bytes)
{
    end = stpcpy(end, FUZZ_BREAK);
    *end++ = fd_count;
    return mempcpy(mempcpy(end, &head, sizeof head), text, text_bytes);
}

/* A table of one group is published, looked up and taken. */
static void add_publishing_seed(int32_t flags)
{
    static const char text[] = "name\0clone\0"
                               "1:embed.*=shared";
    const table *planned = &planned_job()->layout.table;
    scoped_free tensor_info *tensors = table_tensors(planned);
    scoped(table_free) table whole = {0};
    fuzz_require_ok(table_build(tensors, planned->tensor_count, NULL, 1, &whole));
    char seed[2048];
    char *end = mempcpy(seed, whole.block, whole.block_bytes);
    end = write_named(end, 2, message_head_of(MESSAGE_PUBLISH, flags), text, sizeof text);
    end = write_named(end, 0, message_head_of(MESSAGE_LOOKUP, 0), text, sizeof "name");
    end = write_named(end, 0, message_head_of(MESSAGE_TAKEN, 0), text, sizeof "name");
    fuzz_add_seed((fuzz_bytes){seed, (size_t)(end - seed)});
}

/* In most seeds, a message of one kind comes before the manifest that the store really sends. */
void fuzz_prime(void)
{
    scoped(store_close) store bundles = {0};
    scoped(message_close) message answer;
    int ends[2];
    store_fill(&bundles);
    fuzz_require(socket_pair(ends), strerror(errno));
    fuzz_require(store_send(store_find(&bundles, STORE_MODEL), 0, ends[0], message_head_of(MESSAGE_MODEL, 0)),
                 strerror(errno));
    fuzz_require_ok(message_take(ends[1], 0, &answer));
    close(ends[0]);
    close(ends[1]);
    for (message_kind kind = MESSAGE_MODEL; (int)kind <= MOST_KINDS; kind++) {
        error_message first = {.head = message_head_of(kind, 1)};
        size_t size_bytes = kind == MESSAGE_ERROR   ? sizeof(error_message)
                            : kind == MESSAGE_FAULT ? sizeof(fault_message)
                                                    : sizeof(message_head);
        add_seed(&first, size_bytes, &answer);
    }
    add_publishing_seed(0);
    add_publishing_seed(RANKRUN_REUSE | RANKRUN_ON_HOST | RANKRUN_NO_JOB_POLICIES);
    fuzz_add_words("cow readonly shared = : * 0 1-");
    const uint64_t edges[] = {0, 1, 4096, SEGMENT_BYTES, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        fuzz_add_word((fuzz_bytes){(const char *)&edges[i], edges[i] > UINT32_MAX ? 8 : 4});
}

/* Sends the messages, and then the end of the stream. */
static void send_all(fuzz_bytes messages, int socket_fd, const int fds[MOST_FDS])
{
    for (int sent = 0; sent < MOST_MESSAGES && messages.size_bytes > 0; sent++) {
        fuzz_bytes part = fuzz_take_part(&messages);
        if (part.size_bytes == 0)
            continue;
        fd_list attached = {.count = 0};
        for (; attached.count < (size_t)(part.data[0] & 0xff) % (MOST_FDS + 1); attached.count++)
            attached.fds[attached.count] = fds[attached.count];
        fuzz_require(socket_send(socket_fd, part.data + 1, part.size_bytes - 1, &attached, MSG_DONTWAIT),
                     strerror(errno));
    }
    fuzz_require(shutdown(socket_fd, SHUT_WR) == 0, strerror(errno));
}

static void require_said_text(void *context, const char *text, size_t size_bytes)
{
    (void)context;
    scoped_free char *line = fuzz_copy((fuzz_bytes){text, size_bytes});
    fuzz_require_text(line);
}

static void on_server_failure(void *context)
{
    (void)context;
    fuzz_require_text(rankrun_last_error());
}

/* Whatever a rank says, it releases the model exactly once, and nothing is left open for it. Returns whether it has
 * published a bundle. */
static bool server_receive(fuzz_bytes messages, int table_fd, int snapshot_fd)
{
    scoped(loop_close) loop events;
    scoped(control_block_close) control_block shared = {0};
    scoped(store_close) store bundles = {0};
    scoped(publications_close) publications published = {&bundles, &planned_job()->plan, .may_restart = true};
    scoped_fd shared_fd = -1;
    int rank_fds[2];
    say_redirect(require_said_text, NULL);
    fuzz_require_ok(loop_open(&events));
    fuzz_require_ok(control_block_create(&(node_shape){.local_size = 2, .node_count = 1}, &shared, &shared_fd));
    int live_fd = store_fill(&bundles);
    gpu_owner gpu = {.allocator_fd = shared_fd}; /* with an allocator socket, no GPU owner is started */
    scoped(keeper_close) keeper kept = {&planned_job()->plan, .shared = &shared};
    fuzz_require_ok(keeper_open(&kept));
    scoped(server_close) server self = {
        &events, &bundles, &gpu, &shared, 2, .on_failure = on_server_failure, .published = &published, .keeper = &kept};
    fuzz_require_ok(server_open(&self));
    for (int i = 0; i < 2; i++)
        fuzz_require_ok(server_connect(&self, i, &rank_fds[i]));
    send_all(messages, rank_fds[0], (int[]){table_fd, snapshot_fd, rank_fds[1], rank_fds[0]});
    for (int i = 0; i < 2; i++) {
        server_disconnect(&self, i);
        close(rank_fds[i]);
        const fault_message *fault = self.connections[i].fault;
        fuzz_require(!fault || memchr(&fault->name, '\0', sizeof(phrase)), "a name has no end");
    }
    fuzz_require(store_snapshot(store_find(&bundles, STORE_MODEL)).fd < 0 && fcntl(live_fd, F_GETFD) < 0,
                 "a segment is still held");
    server_end_attempt(&self);
    return published.first != NULL;
}

/* Every tensor lies in its group's memory, and no write to one that is not shared reaches the live segment. */
static void require_sound_bundle(const rankrun_bundle *bundle, int live_fd)
{
    for (size_t i = 0; i < rankrun_bundle_count(bundle); i++) {
        const rankrun_tensor *tensor = rankrun_bundle_at(bundle, i);
        const region *memory = &bundle->groups[bundle->table.entries[i].group].memory;
        uint64_t nbytes;
        fuzz_require_ok(tensor_measure(tensor->dtype, tensor->ndim, tensor->shape, &nbytes));
        fuzz_require(nbytes == tensor->nbytes && strlen(tensor->name) < bundle->table.block_bytes, tensor->name);
        if (nbytes == 0)
            continue;
        fuzz_require(size_within((uintptr_t)tensor->data - (uintptr_t)memory->base, nbytes, memory->size_bytes),
                     tensor->name);
        char *last = (char *)tensor->data + nbytes - 1;
        if (tensor->policy == RANKRUN_COW || tensor->policy == RANKRUN_CLONE)
            *last = 1;
        else
            fuzz_require(*last == 0, tensor->name);
    }
    static const char zeros[SEGMENT_BYTES];
    static char live[SEGMENT_BYTES];
    fuzz_require(io_read_at(live_fd, live, sizeof live, 0) && memcmp(live, zeros, sizeof live) == 0, "a write crossed");
}

/* Tries each answer in turn. The end of the stream has been sent, so there is always another, or an error. */
static rankrun_status fetch_model(control *line, rankrun_bundle **model)
{
    for (;;) {
        scoped(message_close) message answer;
        scoped(manifest_close) manifest received = MANIFEST_EMPTY;
        rankrun_status status = control_ask(line, MESSAGE_OF(MESSAGE_MODEL, 0), &answer);
        if (status != RANKRUN_OK)
            return status;
        if (manifest_parse(&answer, &received) != RANKRUN_OK)
            continue;
        table tensors;
        status = table_import(received.table_fd, &tensors);
        return status == RANKRUN_OK ? bundle_attach(&tensors, &received, &(device_id){0}, model) : status;
    }
}

static bool rank_receive(fuzz_bytes messages, int table_fd, int snapshot_fd)
{
    scoped_fd live_fd = segment_create(true).fd;
    int ends[2];
    fuzz_require(socket_pair(ends), strerror(errno));
    scoped_fd launcher_fd = ends[0];
    scoped_fd rank_fd = ends[1];
    send_all(messages, launcher_fd, (int[]){table_fd, snapshot_fd, live_fd, table_fd});

    scoped(control_close) control line;
    control_open(&line, rank_fd);
    rankrun_bundle *model = NULL;
    if (fetch_model(&line, &model) != RANKRUN_OK)
        return false;
    require_sound_bundle(model, live_fd);
    rankrun_bundle_release(model);
    return true;
}

bool fuzz_try(fuzz_bytes input)
{
    fuzz_bytes table_bytes = fuzz_take_part(&input);
    scoped_fd table_fd = io_memfd_sealed("fuzz", table_bytes.data, table_bytes.size_bytes);
    scoped_fd snapshot_fd = segment_create(false).fd;
    fuzz_require(table_fd >= 0, strerror(errno));
    bool has_published = server_receive(input, table_fd, snapshot_fd);
    return rank_receive(input, table_fd, snapshot_fd) || has_published;
}
