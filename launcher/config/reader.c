/* Checks one value from a flag, a variable or the file, and stores it in the config. */
#include "config/reader.h"

#include <string.h>

#include "base/arena.h"
#include "config/environment.h"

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
    const char **warnings = arena_grow(&result->arena, result->warnings, result->warning_count, sizeof *warnings);
    if (!warnings || !text) {
        reader_check(self, NO_ORIGIN, error_no_memory());
        return;
    }
    warnings[result->warning_count++] = text;
    result->warnings = warnings;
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

static rankrun_status value_read(const assignment *given, origin *field)
{
    const setting *target = given->setting;
    if (!given->text)
        return error_no_memory();
    if (*given->text == '\0' && target->type->empty_is_unset)
        return RANKRUN_OK;
    if (*given->text == '\0')
        return error_set(RANKRUN_E_INVALID, "%s has an empty value; give it one, or leave it out",
                         given->origin.kind == ORIGIN_FILE ? target->name : "this option");
    rankrun_status status = target->type->read(given, field);
    if (status == RANKRUN_OK && field)
        *field = given->origin;
    return status;
}

void reader_assign(reader *self, const assignment *given)
{
    size_t offset = given->setting->offset;
    origin *field = offset ? (origin *)((char *)self->config + offset) : NULL;
    bool is_overridden = field && field->kind > given->origin.kind;
    config discarded;
    rankrun_status status = value_read(given, is_overridden ? (origin *)((char *)&discarded + offset) : field);

    if (!reader_check(self, given->origin, status) && !is_overridden) {
        self->ranks_is_invalid |= offset == offsetof(config, ranks);
        self->may_lack_command |= offset == offsetof(config, command) || offset == offsetof(config, file) ||
                                  given->setting->group == GROUP_REFUSED;
    }
}
