/* Wires the supervisor's parts together, and opens and closes them. */
#include "supervision/parts.h"

static void on_server_failure(void *life)
{
    lifecycle_break(life, EXIT_LAUNCHER_FAILED);
}

void parts_wire(supervisor_parts *self, setup *prepared, const guardian_link *guardian, bool has_rendezvous)
{
    loop *events = &self->loop;
    lifecycle *life = &self->life;
    bool is_subreaper = guardian->is_subreaper;
    bool may_restart = prepared->settings.max_restarts.value > 0 || has_rendezvous;
    attempt_init(&self->attempt, &prepared->plan);
    self->published = (publications){&self->bundles, &prepared->plan, prepared->host, .may_restart = may_restart};
    self->keeper = (keeper){&prepared->plan, &self->attempt.shared,
                            .is_under_torchrun = has_rendezvous || prepared->place.engine == ENGINE_TORCHRUN};
    self->gpu = (gpu_owner){.allocator_fd = -1};
    self->server = (server){.loop = events,
                            .bundles = &self->bundles,
                            .published = &self->published,
                            .keeper = &self->keeper,
                            .gpu = &self->gpu,
                            .shared = &self->attempt.shared,
                            .rank_count = prepared->plan.local_size,
                            .on_failure = on_server_failure,
                            .context = life};
    self->loading = (loading){.loop = events,
                              .life = life,
                              .attempt = &self->attempt,
                              .bundles = &self->bundles,
                              .published = &self->published,
                              .gpu = &self->gpu,
                              .model = &prepared->model,
                              .layout = &prepared->layout,
                              .socket.fd = -1};
    self->spawner = (spawner){.command = &prepared->launch,
                              .caller = &guardian->caller,
                              .may_read_stdin = guardian->may_read_stdin,
                              .attempt = &self->attempt,
                              .server = &self->server};
    self->ranks = (rank_table){.life = life, .attempt = &self->attempt, .server = &self->server};
    self->template = (template_process){events, life, &self->ranks, &self->spawner, is_subreaper, .socket.fd = -1};
    self->reaper = (reaper){life,       &self->ranks,  &self->template, &self->loading,
                            &self->gpu, &self->server, &self->keeper,   is_subreaper};
    self->orphans = (orphans){.loop = events,
                              .life = life,
                              .settings = &prepared->settings,
                              .ranks = &self->ranks,
                              .template = &self->template,
                              .loading = &self->loading,
                              .gpu = &self->gpu,
                              .keeper = &self->keeper,
                              .is_subreaper = is_subreaper};
    self->inspector =
        (inspector){events, &guardian->endpoint, &self->ranks, &self->template, .loading = &self->loading};
}

/* The output comes last, since it creates the log folder. */
rankrun_status parts_open(supervisor_parts *self, setup *prepared)
{
    const plan *planned = &prepared->plan;
    rankrun_status status = spawner_open(&self->spawner);
    if (status == RANKRUN_OK)
        status = keeper_open(&self->keeper);
    if (status == RANKRUN_OK)
        status = server_open(&self->server);
    if (status == RANKRUN_OK)
        status = ranks_open(&self->ranks, planned->local_size);
    if (status == RANKRUN_OK)
        status = controller_open(&self->controller, &self->loop, &prepared->launch, &prepared->settings.grace.value_ms,
                                 &self->life, self->ranks.each);
    if (status == RANKRUN_OK)
        status = inspector_open(&self->inspector);
    if (status == RANKRUN_OK)
        status = output_open(&self->loop, planned->settings, self->attempt.run_id, planned->local_size,
                             planned->first_rank, &self->output);
    self->loading.output = self->spawner.output = self->ranks.output = self->output;
    return status;
}

void parts_close(supervisor_parts *self)
{
    inspector_close(&self->inspector);
    publications_close(&self->published);
    store_close(&self->bundles);
    controller_close(&self->controller);
    ranks_close(&self->ranks);
    server_close(&self->server);
    keeper_close(&self->keeper);
}
