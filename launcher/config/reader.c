/* Checks one value from a flag, a variable or the file, and stores it in the config. */
#include "config/reader.h"

#include <string.h>

#include "config/environment.h"
#include "launcher_api/base.h"

bool reader_check(reader *self, origin where, rankrun_status status)
{
    if (status == RANKRUN_E_LIMIT)
        self->out_of_memory = true;
    if (status != RANKRUN_OK)
        faults_add(self->faults, where, "%s", rankrun_last_error());
    return status == RANKRUN_OK;
}

void reader_warn(reader *self, const char *text)
{
    config *result = self->config;
    rankrun_status status =
        text ? value_append(result, &result->warnings, &result->warning_count, &text, sizeof text) : error_no_memory();
    reader_check(self, NO_ORIGIN, status);
}

assignment reader_assignment(reader *self, const setting *target, const char *text, origin where)
{
    return (assignment){.config = self->config,
                        .setting = target,
                        .origin = where,
                        .text = arena_copy(&self->config->arena, text, strlen(text)),
                        .folder = "",
                        .home = environment_get(self->envp, "HOME")};
}

static rankrun_status value_read(const assignment *given)
{
    const setting *target = given->setting;
    if (!given->text)
        return error_no_memory();
    if (*given->text == '\0' && target->type->empty_is_unset)
        return RANKRUN_OK;
    if (*given->text == '\0')
        return error_set(RANKRUN_E_INVALID, "%s has an empty value; give it one, or leave it out",
                         given->origin.kind == ORIGIN_FILE ? target->name : "this option");
    rankrun_status status = target->type->read(given);
    if (status == RANKRUN_OK && given->field)
        *(origin *)given->field = given->origin;
    return status;
}

void reader_assign(reader *self, assignment given)
{
    size_t offset = given.setting->offset;
    origin *field = offset ? (origin *)((char *)self->config + offset) : NULL;
    bool is_overridden = field && field->kind > given.origin.kind;
    config discarded;
    given.field = is_overridden ? (origin *)((char *)&discarded + offset) : field;

    if (!reader_check(self, given.origin, value_read(&given)) && !is_overridden) {
        self->ranks_is_invalid |= offset == offsetof(config, ranks);
        self->may_lack_command |= offset == offsetof(config, command) || offset == offsetof(config, file) ||
                                  given.setting->group == GROUP_REFUSED;
    }
}
