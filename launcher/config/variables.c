/* Reads the environment variables that torchrun reads in place of its flags. */
#include <string.h>

#include "config/environment.h"
#include "config/reader.h"
#include "launcher_api/base.h"

static void variable_read(reader *self, const setting *target, const char *name)
{
    const char *value = environment_get(self->envp, name);
    if (!value)
        return;
    /* Like torchrun, do not even check one that a flag overrides: a cluster may have set it. */
    if (target->offset && origin_given(*(const origin *)((const char *)self->config + target->offset)))
        return;
    origin where = {.kind = ORIGIN_VARIABLE, .name = arena_copy(&self->config->arena, name, strlen(name))};
    if (!where.name) {
        reader_check(self, NO_ORIGIN, error_no_memory());
        return;
    }
    reader_assign(self, reader_assignment(self, target, value, where));
}

/* Variables that switch on a service of torchrun's agent, which rankrun does not have. */
static void agent_variables_warn(reader *self)
{
    static const struct {
        const char *name;
        const char *reason;
    } ignored[] = {
        {"TORCHELASTIC_ENABLE_FILE_TIMER", "rankrun runs no timer server; --timeout limits the whole job"},
        {"TORCHELASTIC_HEALTH_CHECK_PORT", "rankrun listens on no port"},
        {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT",
         "rankrun does not watch for that; --timeout limits the whole job"},
    };
    for (size_t i = 0; i < COUNT_OF(ignored); i++) {
        const char *value = environment_get(self->envp, ignored[i].name);
        if (value && strcmp(value, "0") != 0)
            reader_warn(self,
                        arena_format(&self->config->arena, "%s has no effect: %s", ignored[i].name, ignored[i].reason));
    }
}

void variables_read(reader *self)
{
    /* Under another launcher, such as torchrun, these variables were meant for it, and it has already applied them. */
    if (!environment_get(self->envp, "TORCHELASTIC_RUN_ID")) {
        for (size_t i = 0; setting_at(i); i++) {
            const setting *each = setting_at(i);
            if (each->places & AS_TORCHRUN)
                variable_read(self, each, setting_variable(each).text);
        }
        variable_read(self, setting_find("log_line_prefix_template", AS_FLAG), "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
        variable_read(self, setting_find("exit_barrier_timeout", AS_FLAG), "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT");
        agent_variables_warn(self);
    }
    variable_read(self, setting_find("shutdown_timeout", AS_FLAG), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
}
