/* The torchrun that holds a job's rendezvous. It is given only what torch 2.4 knows, and the rest in variables. */
#include "plan/launch_torchrun.h"

#include <stdlib.h>
#include <string.h>

#define RUN_TORCHRUN LAUNCH_CLEAN_PATH "from torch.distributed.run import main; main()"

enum {
    STATIC_TIMEOUT_S = 900
};

/* NULL is a word for which memory ran out. */
static void add_word(torchrun_command *self, const char *word)
{
    self->out_of_memory |= !word;
    if (self->out_of_memory)
        return;
    self->argv[self->argc++] = (char *)word;
    if (self->text)
        self->out_of_memory = !(self->text = arena_format(&self->memory, "%s %s", self->text, word));
}

#define ADD_WORD(self, ...) add_word(self, arena_format(&(self)->memory, __VA_ARGS__))

/* For how many seconds the static backend would wait for the other nodes. The last "timeout=" of the conf says. */
static int static_timeout_s(const char *conf)
{
    long seconds = STATIC_TIMEOUT_S;
    for (const char *item = conf; item && *item; item += strcspn(item, ",")) {
        item += strspn(item, ", ");
        if (strncmp(item, "timeout=", strlen("timeout=")) == 0)
            seconds = strtol(item + strlen("timeout="), NULL, 10);
    }
    return seconds > 0 && seconds <= INT_MAX ? (int)seconds : STATIC_TIMEOUT_S;
}

static void add_rendezvous_flags(torchrun_command *self, const config *settings, const cluster *place)
{
    const char *conf = settings->rdzv_conf.value;
    ADD_WORD(self, "--rdzv-backend=%s", place->rendezvous.backend);
    ADD_WORD(self, "--rdzv-endpoint=%s", place->rendezvous.endpoint.text);
    ADD_WORD(self, "--rdzv-id=%s", place->run_id);
    if (place->rendezvous.keeps_place) {
        /* The rendezvous sorts the nodes by this name, and the first of them finds a free port for the master. */
        ADD_WORD(self, "--local-addr=node-%06d", place->node_rank);
        /* c10d, which stands in for static, would give node 0 only a minute to come. */
        int timeout_s = static_timeout_s(conf);
        ADD_WORD(self, "--rdzv-conf=is_host=%d,read_timeout=%d,join_timeout=%d%s%s", place->node_rank == 0, timeout_s,
                 timeout_s, conf ? "," : "", conf ? conf : "");
        return;
    }
    if (settings->local_addr.value)
        ADD_WORD(self, "--local-addr=%s", settings->local_addr.value);
    if (conf)
        ADD_WORD(self, "--rdzv-conf=%s", conf);
}

static void set_variables(torchrun_command *self, const config *settings, char *const *envp)
{
    /* rankrun has obeyed the PET_ variables, and most of them are about the ranks, not the one worker. */
    for (; *envp; envp++) {
        if (strncmp(*envp, "PET_", strlen("PET_")) != 0)
            env_list_set_all(&self->env, (char *[]){*envp, NULL});
    }
    env_list_set(&self->env, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", NULL);
    env_list_set(&self->env, "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT", NULL);
    if (origin_given(settings->exit_barrier_timeout.origin))
        env_list_set_number(&self->env, "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT",
                            (long)((settings->exit_barrier_timeout.value_ms + 999) / 1000));
    /* Otherwise each attempt gets the last one's store, where its ranks find dead peers' addresses. */
    env_list_set(&self->env, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1");
}

rankrun_status torchrun_command_make(const config *settings, const cluster *place, const char *python,
                                     const char *const *worker, char *const *envp, torchrun_command *result)
{
    add_word(result, python);
    add_word(result, "-c");
    add_word(result, RUN_TORCHRUN);
    result->text = "torchrun";
    ADD_WORD(result, "--nnodes=%d:%d", place->node_count, place->max_node_count);
    add_word(result, "--nproc-per-node=1");
    ADD_WORD(result, "--max-restarts=%d", place->max_restarts);
    add_rendezvous_flags(result, settings, place);
    add_word(result, "--log-dir=/dev/null"); /* or it would leave a folder in /tmp */
    add_word(result, "--no-python");
    for (; *worker; worker++)
        add_word(result, *worker);
    set_variables(result, settings, envp);
    return result->out_of_memory ? error_no_memory() : env_list_settle(&result->env);
}

void torchrun_command_free(torchrun_command *self)
{
    env_list_free(&self->env);
    arena_free(&self->memory);
}
