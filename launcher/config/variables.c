/* Reads the environment variables that torchrun reads in place of its flags. */
#include <string.h>

#include "base/environment.h"
#include "config/arena.h"
#include "config/reader.h"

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
    assignment given = reader_assignment(self, target, value, where);
    reader_assign(self, &given);
}

void variables_read(reader *self)
{
    /* Under another launcher, such as an elastic torchrun, the PET_ variables were its own, and it has obeyed them. */
    bool is_nested = environment_get(self->envp, "TORCHELASTIC_RUN_ID") != NULL;
    for (size_t i = 0; setting_at(i) && !is_nested; i++) {
        const setting *each = setting_at(i);
        if (each->places & AS_TORCHRUN)
            variable_read(self, each, setting_variable(each).text);
    }
    variable_read(self, setting_find("shutdown_timeout", AS_FLAG), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    if (!is_nested)
        variable_read(self, setting_find("log_line_prefix_template", AS_FLAG), "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
}
