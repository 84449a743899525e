/* Settles this node's place in the job. A setting beats what the engine says, which beats the default. */
#include "placement/cluster.h"

#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "placement/engine.h"

enum {
    DEFAULT_PORT = 29500,
    MAX_PORT = 65535
};

typedef struct {
    const config *settings;
    char *const *envp;
    engine_view outer;
    bool has_node_rank; /* a setting or the engine gave it */
    faults *found;
} inquiry;

static bool backend_is(const config *settings, const char *name)
{
    return strcmp(settings->rdzv_backend.value ? settings->rdzv_backend.value : "static", name) == 0;
}

/* The engine's tasks are the job's nodes, unless the settings give another count or another rank. */
static void settle_nodes(inquiry *self, cluster *place)
{
    const int_setting *nnodes = &self->settings->nnodes, *node_rank = &self->settings->node_rank;
    const engine_view *outer = &self->outer;
    bool has_count = origin_given(nnodes->origin), has_rank = origin_given(node_rank->origin);
    place->node_count = has_count ? nnodes->value : outer->task_count;
    bool counts_agree = place->node_count == outer->task_count;
    place->node_rank = has_rank ? node_rank->value : counts_agree ? outer->task_rank : 0;
    place->engine = counts_agree && place->node_rank == outer->task_rank ? outer->engine : ENGINE_NONE;
    self->has_node_rank = has_rank || place->engine != ENGINE_NONE;

    if (place->node_rank >= place->node_count) {
        faults_add(self->found, node_rank->origin, "node rank %d is outside a job of %d node%s; check --nnodes",
                   place->node_rank, place->node_count, place->node_count == 1 ? "" : "s");
        place->node_rank = 0;
    }
    if (!counts_agree && !has_rank && place->node_count > 1 && outer->task_count > 1)
        faults_add(self->found, nnodes->origin,
                   "the job has %d nodes, but %s started %d tasks; start one task on each node, or give --node-rank",
                   place->node_count, engine_title(outer->engine), outer->task_count);
    /* Most often this is a shell from "srun --pty -n 8", whose other tasks will never join. */
    if (place->engine == ENGINE_SLURM && !has_count && outer->host_count > 0 && outer->task_count > outer->host_count)
        faults_add(self->found, NO_ORIGIN,
                   "this Slurm step has %d tasks on %d node%s, but one rankrun starts all the ranks of a node; use "
                   "srun --ntasks-per-node=1, or --standalone for a job of this node alone",
                   outer->task_count, outer->host_count, outer->host_count == 1 ? "" : "s");
}

static void check_across_nodes(const inquiry *self, const cluster *place)
{
    const config *settings = self->settings;
    if (settings->standalone.value)
        faults_add(self->found, settings->standalone.origin,
                   "a standalone job has one node, not %d; leave out --standalone or --nnodes", place->node_count);
    if (!backend_is(settings, "static") && !self->has_node_rank)
        faults_add(self->found, settings->rdzv_backend.origin,
                   "rankrun holds no rendezvous, so %s cannot give this node its rank; give --node-rank, or start "
                   "rankrun from srun, mpirun or torchrun",
                   text_quote(settings->rdzv_backend.value).text);
    if (settings->max_restarts.value > 0 && place->engine != ENGINE_TORCHRUN)
        faults_add(self->found, settings->max_restarts.origin,
                   "max_restarts works on one node only, and this job has %d; let torchrun restart it: "
                   "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 torchrun --max-restarts %d --nproc-per-node 1 ... --no-python "
                   "rankrun ...",
                   place->node_count, settings->max_restarts.value);
}

/* Under etcd the endpoint is another server, and under --standalone torchrun ignores it. */
static const endpoint_setting *master_endpoint(const config *settings)
{
    bool is_master = backend_is(settings, "static") || backend_is(settings, "c10d");
    return settings->rdzv_endpoint.host && is_master && !settings->standalone.value ? &settings->rdzv_endpoint : NULL;
}

/* A job script often exports MASTER_ADDR and MASTER_PORT for all its nodes. One node has no use for them, and inside a
 * rank they are the outer job's. */
static bool inherits_master(const inquiry *self, const cluster *place)
{
    return place->engine == ENGINE_TORCHRUN ||
           (place->node_count > 1 && !environment_get(self->envp, "TORCHELASTIC_RUN_ID"));
}

static const char *choose_address(const inquiry *self, const cluster *place)
{
    const config *settings = self->settings;
    const endpoint_setting *endpoint = master_endpoint(settings);
    const char *inherited = environment_get(self->envp, "MASTER_ADDR");
    if (endpoint)
        return endpoint->host;
    if (settings->master_addr.value)
        return settings->master_addr.value;
    if (inherited && inherits_master(self, place))
        return inherited;
    if (place->node_rank == 0 && settings->local_addr.value)
        return settings->local_addr.value;
    if (place->node_count == 1)
        return "127.0.0.1";
    return place->engine != ENGINE_NONE && self->outer.first_host[0] ? self->outer.first_host : NULL;
}

static void settle_address(const inquiry *self, cluster *place)
{
    const char *address = choose_address(self, place);
    if (!address)
        faults_add(self->found, NO_ORIGIN,
                   "the job has %d nodes, and nothing tells the address of node 0; give it with --master-addr",
                   place->node_count);
    else if (strlen(address) >= sizeof place->master_addr)
        faults_add(self->found, NO_ORIGIN, "the master's address %s is longer than a host name can be",
                   text_quote(address).text);
    else
        snprintf(place->master_addr, sizeof place->master_addr, "%s", address);
}

static void settle_port(const inquiry *self, cluster *place)
{
    const endpoint_setting *endpoint = master_endpoint(self->settings);
    int_setting port = self->settings->master_port;
    if (endpoint && endpoint->port != CONFIG_NONE)
        port = (int_setting){endpoint->origin, endpoint->port};
    if (port.value == 0 && place->node_count > 1)
        faults_add(self->found, port.origin,
                   "port 0 picks a free port, which the other nodes cannot know; give one, such as %d", DEFAULT_PORT);

    place->master_port = place->node_count > 1 ? DEFAULT_PORT : 0;
    if (port.value != CONFIG_NONE)
        place->master_port = port.value;
    else if (inherits_master(self, place))
        place->master_port = engine_number(self->envp, "MASTER_PORT", 1, MAX_PORT, place->master_port, self->found);
}

/* Nodes cannot agree on a fresh id, so with none given they have torchrun's default. */
static void settle_run_id(const inquiry *self, cluster *place)
{
    const text_setting *given = &self->settings->rdzv_id;
    const char *id = place->node_count > 1 ? "none" : "";
    if (given->value)
        id = given->value;
    else if (place->engine == ENGINE_TORCHRUN || (place->node_count > 1 && self->outer.run_id[0]))
        id = self->outer.run_id;
    if (strlen(id) >= sizeof place->run_id)
        faults_add(self->found, given->origin, "the run's id is longer than %zu bytes", sizeof place->run_id - 1);
    else
        snprintf(place->run_id, sizeof place->run_id, "%s", id);
}

static void defer_to_torchrun(const inquiry *self, cluster *place)
{
    if (self->settings->max_restarts.value > 0)
        faults_add(self->found, self->settings->max_restarts.origin,
                   "the torchrun that started rankrun owns the restarts; give --max-restarts to it");
    place->first_restart_count = engine_number(self->envp, "TORCHELASTIC_RESTART_COUNT", 0, INT_MAX, 0, self->found);
    place->max_restarts = engine_number(self->envp, "TORCHELASTIC_MAX_RESTARTS", 0, INT_MAX, 0, self->found);

    /* The agent's store is at the agent's port. At any other, rank 0 must host one. */
    const char *use_agent_store = environment_get(self->envp, "TORCHELASTIC_USE_AGENT_STORE");
    if (use_agent_store && place->master_port == engine_number(self->envp, "MASTER_PORT", 1, MAX_PORT, -1, self->found))
        place->use_agent_store = use_agent_store;
}

rankrun_status cluster_read(const config *settings, char *const *envp, cluster *result, faults *found)
{
    size_t earlier_fault_count = found->count;
    *result = (cluster){.use_agent_store = "False", .max_restarts = settings->max_restarts.value};
    inquiry self = {.settings = settings, .envp = envp, .outer = {.task_count = 1}, .found = found};
    if (!settings->standalone.value)
        self.outer = engine_read(envp, found);

    settle_nodes(&self, result);
    if (result->node_count > 1)
        check_across_nodes(&self, result);
    settle_address(&self, result);
    settle_port(&self, result);
    settle_run_id(&self, result);
    if (result->engine == ENGINE_TORCHRUN)
        defer_to_torchrun(&self, result);

    rankrun_status status = engine_plan_edits(envp, result);
    if (status == RANKRUN_OK && found->count > earlier_fault_count)
        return error_set(RANKRUN_E_INVALID, "this node's place in the job cannot be settled");
    return status;
}

static void edits_free(env_edit *edits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(edits[i].name);
    free(edits);
}

void cluster_free(cluster *self)
{
    edits_free(self->edits, self->edit_count);
    edits_free(self->leader_edits, self->leader_edit_count);
    self->edits = self->leader_edits = NULL;
    self->edit_count = self->leader_edit_count = 0;
}

phrase cluster_text(const cluster *self)
{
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
