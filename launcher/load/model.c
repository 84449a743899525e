/* Opens the model that the settings name, and opens it again when its files have changed. */
#include "load/model.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/say.h"

bool model_open(const config *settings, checkpoint *model, faults *found)
{
    checkpoint_tie *ties = calloc(settings->tie_count + 1, sizeof *ties);
    for (size_t i = 0; ties && i < settings->tie_count; i++)
        ties[i] = (checkpoint_tie){settings->ties[i].name, settings->ties[i].target};
    *model = (checkpoint){.failed_tie = -1};
    rankrun_status status =
        ties ? checkpoint_open(settings->model.value, ties, settings->tie_count, model) : error_no_memory();
    free(ties);
    if (status != RANKRUN_OK) {
        origin where = model->failed_tie >= 0 ? settings->ties[model->failed_tie].origin : settings->model.origin;
        faults_add(found, where, "%s", rankrun_last_error());
        *model = (checkpoint){0};
    }
    if (model->warning)
        say(SAY_NOTICE, "%s", model->warning);
    return status == RANKRUN_OK;
}

static bool was_removed(const checkpoint *model)
{
    return model->file_count > 0 && access(model->files[0].path, F_OK) < 0;
}

rankrun_status model_refresh(checkpoint *model, layout *laid, const machine *host, bool *has_changed, faults *found)
{
    *has_changed = false;
    if (!laid->has_model || checkpoint_is_current(model))
        return RANKRUN_OK;
    checkpoint newer;
    if (!model_open(laid->plan->settings, &newer, found)) {
        if (was_removed(model))
            found->count = 0;
        return RANKRUN_OK;
    }
    layout relaid;
    rankrun_status status = layout_make(laid->plan, &newer, host, &relaid, found);
    *has_changed = status == RANKRUN_OK && found->count == 0;
    checkpoint_close(*has_changed ? model : &newer);
    layout_free(*has_changed ? laid : &relaid);
    if (*has_changed) {
        *model = newer;
        *laid = relaid;
    }
    return status == RANKRUN_E_INVALID ? RANKRUN_OK : status; /* that is a fault, which `found` has */
}

void model_forget(checkpoint *model, layout *laid)
{
    checkpoint_close(model);
    *model = (checkpoint){0};
    table_free(&laid->table);
    malloc_trim(0);
}
