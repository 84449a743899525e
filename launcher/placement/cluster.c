/* Works out the number of nodes, this node's rank, the master's address and the run's id. A setting overrides the
 * engine's variables, which override the default. */
#include "placement/cluster.h"

#include <string.h>

#include "config/environment.h"
#include "placement/engine.h"

enum {
    DEFAULT_PORT = 29500,
    MAX_PORT = 65535
};

typedef struct {
    const config *settings;
    char *const *envp;
    engine_view outer;
    faults *found;
} cluster_inputs;

static bool backend_is(const config *settings, const char *name)
{
    return strcmp(settings->rdzv_backend.value ? settings->rdzv_backend.value : "static", name) == 0;
}

/* With a rendezvous backend torchrun ignores --node-rank, so job scripts often pass 0 on every node. Such a 0 yields to
 * the engine's rank, unless it looks deliberate: this host is the endpoint, and is not Slurm's first. */
static bool uses_given_node_rank(const cluster_inputs *self, bool counts_agree)
{
    const config *settings = self->settings;
    if (!origin_given(settings->node_rank.origin) || settings->standalone.value)
        return false;
    if (settings->node_rank.value > 0 || backend_is(settings, "static") || !counts_agree)
        return true;
    const char *host = environment_get(self->envp, "SLURMD_NODENAME"), *endpoint = settings->rdzv_endpoint.host;
    return host && endpoint && strcmp(host, endpoint) == 0 && strcmp(host, self->outer.first_host) != 0;
}

/* An outer torchrun has already chosen among a range of nodes, and a standalone job never grows. */
static void resolve_count(const cluster_inputs *self, cluster *place)
{
    const nodes_setting *nnodes = &self->settings->nnodes;
    int task_count = self->outer.task_count;
    bool is_chosen = self->outer.engine == ENGINE_TORCHRUN && task_count >= nnodes->value && task_count <= nnodes->most;
    place->node_count = place->max_node_count = task_count;
    if (origin_given(nnodes->origin) && !is_chosen) {
        place->node_count = nnodes->value;
        place->max_node_count = self->settings->standalone.value ? nnodes->value : nnodes->most;
    }
}

static void resolve_rendezvous(const cluster_inputs *self, cluster *place, bool has_rank)
{
    const config *settings = self->settings;
    bool is_static = backend_is(settings, "static"), is_elastic = place->max_node_count > place->node_count;
    bool is_unplaced = !is_static && !has_rank && place->engine == ENGINE_NONE;
    if (place->max_node_count == 1 || place->engine == ENGINE_TORCHRUN)
        return;
    if (is_elastic || is_unplaced || settings->max_restarts.value > 0) {
        /* torchrun's static backend would reuse one store across attempts, and not tell other nodes of a failure. */
        place->rendezvous.backend = is_static ? "c10d" : settings->rdzv_backend.value;
        place->rendezvous.keeps_place = is_static && !is_elastic;
    } else if (has_rank && place->node_rank == 0 && place->engine == ENGINE_NONE &&
               (!is_static || self->outer.task_rank > 0)) {
        place->warning = "this is node 0, as --node-rank says; if every node is given 0, leave that option out, and "
                         "the engine or a rendezvous will number them";
    }
}

/* Whether the nodes get their ranks from a rendezvous that is yet to be held. */
static bool rank_is_pending(const cluster *place)
{
    return place->rendezvous.backend && !place->rendezvous.keeps_place;
}

/* The engine's tasks are the job's nodes, unless the settings give another count or another rank. */
static void resolve_nodes(const cluster_inputs *self, cluster *place)
{
    const nodes_setting *nnodes = &self->settings->nnodes;
    const int_setting *node_rank = &self->settings->node_rank;
    const engine_view *outer = &self->outer;
    resolve_count(self, place);
    bool counts_agree = place->node_count == outer->task_count, has_rank = uses_given_node_rank(self, counts_agree);
    place->node_rank = has_rank ? node_rank->value : counts_agree ? outer->task_rank : 0;
    place->engine = counts_agree && place->node_rank == outer->task_rank ? outer->engine : ENGINE_NONE;
    resolve_rendezvous(self, place, has_rank);
    if (rank_is_pending(place))
        place->node_rank = 0;

    if (place->node_rank >= place->node_count) {
        faults_add(self->found, node_rank->origin, "node rank %d is outside a job of %d node%s; check --nnodes",
                   place->node_rank, place->node_count, place->node_count == 1 ? "" : "s");
        place->node_rank = 0;
    }
    if (!counts_agree && !has_rank && !rank_is_pending(place) && place->node_count > 1 && outer->task_count > 1)
        faults_add(self->found, nnodes->origin,
                   "the job has %d nodes, but %s started %d tasks; start one task on each node, or give --node-rank",
                   place->node_count, engine_title(outer->engine), outer->task_count);
    if (place->engine == ENGINE_SLURM && !origin_given(nnodes->origin) && outer->host_count > 0 &&
        outer->task_count > outer->host_count)
        faults_add(self->found, NO_ORIGIN,
                   "this Slurm step has %d tasks on %d node%s, but one rankrun starts all the ranks of a node; use "
                   "srun --ntasks-per-node=1, or --standalone for a job of this node alone",
                   outer->task_count, outer->host_count, outer->host_count == 1 ? "" : "s");
    if (self->settings->standalone.value && place->node_count > 1)
        faults_add(self->found, self->settings->standalone.origin,
                   "a standalone job has one node, not %d; leave out --standalone or --nnodes", place->node_count);
}

/* --rdzv-endpoint, if it gives the master's address, else NULL. Under etcd it names a separate server, which matters
 * only if a rendezvous is held. Under --standalone torchrun ignores it. */
static const endpoint_setting *master_endpoint(const config *settings, const cluster *place)
{
    bool is_master = backend_is(settings, "static") || backend_is(settings, "c10d") || place->rendezvous.backend;
    return settings->rdzv_endpoint.host && is_master && !settings->standalone.value ? &settings->rdzv_endpoint : NULL;
}

/* A job script often exports MASTER_ADDR and MASTER_PORT for all its nodes. A job of one node ignores them, as does
 * a rankrun that a rank started, where they belong to the outer job. */
static bool inherits_master(const cluster_inputs *self, const cluster *place)
{
    return place->engine == ENGINE_TORCHRUN ||
           (place->max_node_count > 1 && !environment_get(self->envp, "TORCHELASTIC_RUN_ID"));
}

static const char *choose_address(const cluster_inputs *self, const cluster *place)
{
    const config *settings = self->settings;
    const endpoint_setting *endpoint = master_endpoint(settings, place);
    const char *inherited = environment_get(self->envp, "MASTER_ADDR");
    if (endpoint)
        return endpoint->host;
    if (settings->master_addr.value && !settings->standalone.value)
        return settings->master_addr.value;
    if (inherited && inherits_master(self, place))
        return inherited;
    if (place->node_rank == 0 && settings->local_addr.value && !rank_is_pending(place))
        return settings->local_addr.value;
    if (place->max_node_count == 1 || settings->standalone.value)
        return "127.0.0.1";
    bool asks_engine = place->engine != ENGINE_NONE || rank_is_pending(place);
    return asks_engine && self->outer.first_host[0] ? self->outer.first_host : NULL;
}

/* torchrun takes an IPv6 address in brackets, and gives it to the ranks without. */
static void copy_without_brackets(const char *address, char *to, size_t capacity_bytes)
{
    int length = (int)strlen(address), margin = address[0] == '[' && address[length - 1] == ']';
    snprintf(to, capacity_bytes, "%.*s", length - 2 * margin, address + margin);
}

static void resolve_address(const cluster_inputs *self, cluster *place)
{
    const char *address = choose_address(self, place);
    if (!address && rank_is_pending(place))
        faults_add(self->found, NO_ORIGIN,
                   "the nodes must meet at a rendezvous, and nothing tells where; give --rdzv-endpoint HOST:PORT");
    else if (!address)
        faults_add(self->found, NO_ORIGIN,
                   "the job has %d nodes, and nothing tells the address of node 0; give it with --master-addr",
                   place->node_count);
    else if (strlen(address) >= sizeof place->master_addr)
        faults_add(self->found, NO_ORIGIN, "the master's address %s is longer than a host name can be",
                   text_quote(address).text);
    else
        copy_without_brackets(address, place->master_addr, sizeof place->master_addr);
}

static void resolve_port(const cluster_inputs *self, cluster *place)
{
    const endpoint_setting *endpoint = master_endpoint(self->settings, place);
    int_setting port = self->settings->master_port;
    if (endpoint && endpoint->port != CONFIG_NONE)
        port = (int_setting){endpoint->origin, endpoint->port};
    if (port.value == 0 && place->node_count > 1)
        faults_add(self->found, port.origin,
                   "port 0 picks a free port, which the other nodes cannot know; give one, such as %d", DEFAULT_PORT);

    place->master_port = place->max_node_count > 1 ? DEFAULT_PORT : 0;
    if (port.value != CONFIG_NONE)
        place->master_port = port.value;
    else if (inherits_master(self, place))
        place->master_port = engine_number(self->envp, "MASTER_PORT", 1, MAX_PORT, place->master_port, self->found);
}

/* The rendezvous is held at the master's address. A backend has its own default for an endpoint with no port. */
static void resolve_endpoint(const cluster_inputs *self, cluster *place)
{
    const endpoint_setting *given = &self->settings->rdzv_endpoint;
    char port[16] = "";
    if (!given->host || given->port != CONFIG_NONE || backend_is(self->settings, "static"))
        snprintf(port, sizeof port, ":%d", place->master_port);
    phrase *endpoint = &place->rendezvous.endpoint;
    snprintf(endpoint->text, sizeof endpoint->text, strchr(place->master_addr, ':') ? "[%s]%s" : "%s%s",
             place->master_addr, port);
}

/* Several nodes cannot agree on a random id, so by default they use torchrun's "none". */
static void resolve_run_id(const cluster_inputs *self, cluster *place)
{
    const text_setting *given = &self->settings->rdzv_id;
    const char *id = place->max_node_count > 1 ? "none" : "";
    /* The nodes of a rendezvous need the same id, so Slurm's step id will do only if one step started them all. */
    bool is_one_step = !place->rendezvous.backend || self->outer.task_count == place->max_node_count;
    if (given->value)
        id = given->value;
    else if (place->engine == ENGINE_TORCHRUN || (place->node_count > 1 && self->outer.run_id[0] && is_one_step))
        id = self->outer.run_id;
    if (strlen(id) >= sizeof place->run_id)
        faults_add(self->found, given->origin, "the run's id is longer than %zu bytes", sizeof place->run_id - 1);
    else
        snprintf(place->run_id, sizeof place->run_id, "%s", id);
}

static void inherit_from_torchrun(const cluster_inputs *self, cluster *place)
{
    if (self->settings->max_restarts.value > 0)
        faults_add(self->found, self->settings->max_restarts.origin,
                   "the torchrun that started rankrun owns the restarts; give --max-restarts to it");
    place->first_restart_count = engine_number(self->envp, "TORCHELASTIC_RESTART_COUNT", 0, INT_MAX, 0, self->found);
    place->max_restarts = engine_number(self->envp, "TORCHELASTIC_MAX_RESTARTS", 0, INT_MAX, 0, self->found);

    /* The ranks can use torchrun's store only at torchrun's port. At any other, rank 0 must host one. */
    const char *use_agent_store = environment_get(self->envp, "TORCHELASTIC_USE_AGENT_STORE");
    if (use_agent_store && place->master_port == engine_number(self->envp, "MASTER_PORT", 1, MAX_PORT, -1, self->found))
        place->use_agent_store = use_agent_store;
}

rankrun_status cluster_read(const config *settings, char *const *envp, cluster *result, faults *found)
{
    size_t earlier_fault_count = found->count;
    *result = (cluster){.use_agent_store = "False", .max_restarts = settings->max_restarts.value};
    cluster_inputs self = {.settings = settings, .envp = envp, .outer = {.task_count = 1}, .found = found};
    /* In an interactive Slurm shell the step's other tasks run no rankrun, so the step is ignored, unless --nnodes says
     * that the user starts the other nodes by hand. */
    bool is_placed_by_hand = origin_given(settings->nnodes.origin) && backend_is(settings, "static");
    if (!settings->standalone.value)
        self.outer = engine_read(envp, found);
    if (self.outer.is_interactive && !is_placed_by_hand)
        self.outer = (engine_view){.task_count = 1};

    resolve_nodes(&self, result);
    resolve_address(&self, result);
    resolve_port(&self, result);
    resolve_run_id(&self, result);
    if (result->engine == ENGINE_TORCHRUN)
        inherit_from_torchrun(&self, result);
    if (result->rendezvous.backend) {
        resolve_endpoint(&self, result);
        result->engine = ENGINE_TORCHRUN;
    }

    rankrun_status status = engine_plan_edits(envp, result);
    if (status == RANKRUN_OK && found->count > earlier_fault_count)
        return error_set(RANKRUN_E_INVALID, "this node's place in the job cannot be settled");
    return status;
}

void cluster_join(cluster *self, const cluster_round *round)
{
    if (rank_is_pending(self)) {
        self->node_count = self->max_node_count = round->node_count;
        self->node_rank = round->node_rank;
        snprintf(self->master_addr, sizeof self->master_addr, "%s", round->master_addr);
    }
    self->master_port = round->master_port;
    self->first_restart_count = round->restart_count;
    self->rendezvous = (cluster_rendezvous){0};
}

void cluster_free(cluster *self)
{
    arena_free(&self->arena);
    *self = (cluster){0};
}

static phrase rendezvous_text(const cluster *self)
{
    char nodes[64];
    if (self->rendezvous.keeps_place)
        snprintf(nodes, sizeof nodes, "node %d of %d, restarted", self->node_rank, self->node_count);
    else if (self->max_node_count > self->node_count)
        snprintf(nodes, sizeof nodes, "one of %d to %d nodes, placed", self->node_count, self->max_node_count);
    else
        snprintf(nodes, sizeof nodes, "one of %d nodes, placed", self->node_count);
    phrase result, endpoint = text_quote(self->rendezvous.endpoint.text);
    snprintf(result.text, sizeof result.text, "%s by torchrun's rendezvous at %.280s", nodes,
             text_cut(endpoint.text, 280));
    return result;
}

phrase cluster_text(const cluster *self)
{
    if (self->rendezvous.backend)
        return rendezvous_text(self);
    char placer[32] = "", port[32] = " on a free port";
    if (self->engine != ENGINE_NONE)
        snprintf(placer, sizeof placer, ", placed by %s", engine_title(self->engine));
    if (self->master_port > 0)
        snprintf(port, sizeof port, " port %d", self->master_port);
    phrase result, master = text_quote(self->master_addr);
    snprintf(result.text, sizeof result.text, "node %d of %d%s; master %.280s%s", self->node_rank, self->node_count,
             placer, text_cut(master.text, 280), port);
    return result;
}
