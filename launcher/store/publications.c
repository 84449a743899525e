/* Keeps the list of published bundles in step with the store. */
#include "store/publications.h"

#include <search.h>
#include <string.h>

#include "io/say.h"
#include "placement/limits.h"

/* A job with no model has not measured the memory. What is free on a GPU changes, so only its size is a limit here. */
static void measure_memory(machine *host)
{
    if (host->memory_limit_bytes == 0)
        limits_probe_memory("", host);
    for (int i = 0; i < host->gpus.count; i++)
        host->gpus.gpus[i].free_bytes = host->gpus.gpus[i].total_bytes;
}

/* The job's rules are among the publication's in their own order, and are those that may match nothing. */
static rankrun_status note_matches(publications *self, const publication *added)
{
    if (added->request->value & RANKRUN_NO_JOB_POLICIES)
        return RANKRUN_OK;
    if (!self->rule_has_match)
        self->rule_has_match = calloc(self->plan->settings->rule_count + 1, sizeof *self->rule_has_match);
    if (!self->rule_has_match)
        return error_no_memory();
    for (size_t i = 0, job_rule = 0; i < added->settings.rule_count; i++) {
        if (added->settings.rules[i].may_match_nothing)
            self->rule_has_match[job_rule++] |= added->layout.rule_has_match[i];
    }
    return RANKRUN_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

bool publications_is_spent(const publications *self, const char *name)
{
    return tfind(name, &self->spent_names, compare_names) != NULL;
}

static bool keep_name(publications *self, const char *name)
{
    char *copy = strdup(name);
    if (copy && tsearch(copy, &self->spent_names, compare_names))
        return true;
    free(copy);
    return false;
}

/* A plan and a layout take kilobytes, and a rank may publish in every step. */
static void drop_spent(publications *self)
{
    for (publication **link = &self->first, *each; (each = *link) != self->unloaded;) {
        if (each->lifetime == STORE_FOR_ATTEMPT && store_is_spent(each->entry) && keep_name(self, each->name)) {
            *link = each->next;
            store_remove(self->bundles, each->name);
            publication_free(each);
        } else {
            link = &each->next;
        }
    }
}

static rankrun_status check_name_is_new(const publications *self, const char *name)
{
    const publication *earlier = publications_find(self, name);
    if (!earlier && !publications_is_spent(self, name))
        return RANKRUN_OK;
    return error_set(RANKRUN_E_INVALID, "%s has been published already%s; look it up, or choose another name",
                     text_quote(name).text, earlier && earlier->lifetime == STORE_FOR_JOB ? ", for every attempt" : "");
}

rankrun_status publications_add(publications *self, const message_head *request, size_t size_bytes, fd_list *fds,
                                store_entry **entry)
{
    drop_spent(self);
    measure_memory(&self->host);
    publication *added, **link = &self->first;
    rankrun_status status = publication_make(&(publication_job){self->plan, &self->host, self->may_restart}, request,
                                             size_bytes, fds, &added);
    if (status != RANKRUN_OK)
        return status;
    status = check_name_is_new(self, added->name);
    if (status == RANKRUN_OK)
        status = note_matches(self, added);
    if (status == RANKRUN_OK)
        status = store_add(self->bundles, added->name, &added->layout, added->lifetime);
    if (status != RANKRUN_OK) {
        publication_free(added);
        return status;
    }
    while (*link)
        link = &(*link)->next;
    *link = added;
    *entry = added->entry = store_find(self->bundles, added->name);
    if (!self->unloaded)
        self->unloaded = added;
    return RANKRUN_OK;
}

const publication *publications_find(const publications *self, const char *name)
{
    const publication *each = self->first;
    while (each && strcmp(each->name, name) != 0)
        each = each->next;
    return each;
}

publication *publications_take_unloaded(publications *self)
{
    publication *taken = self->unloaded;
    if (taken)
        self->unloaded = taken->next;
    return taken;
}

void publications_restart(publications *self, bool may_restart)
{
    for (publication **link = &self->first, *each; (each = *link);) {
        if (store_find(self->bundles, each->name)) {
            each->failure.head.value = RANKRUN_OK;
            link = &each->next;
        } else {
            *link = each->next;
            publication_free(each);
        }
    }
    tdestroy(memory_take(&self->spent_names), free);
    self->unloaded = self->first;
    self->may_restart = may_restart;
}

rankrun_status publications_hand_over(const publications *self, int socket_fd)
{
    rankrun_status status = RANKRUN_OK;
    for (const publication *each = self->first; each && status == RANKRUN_OK; each = each->next) {
        if (each->lifetime == STORE_FOR_JOB)
            status = publication_send(each, socket_fd);
    }
    return status;
}

void publications_warn_of_unused_patterns(const publications *self)
{
    const config *settings = self->plan->settings;
    for (size_t i = 0; self->rule_has_match && i < settings->rule_count; i++) {
        const policy_rule *rule = &settings->rules[i];
        if (!rule_is_for_every_tensor(rule) && !self->rule_has_match[i])
            say(SAY_NOTICE, "%s: pattern %s matched no tensor that the ranks loaded; it must match a whole name",
                origin_text(rule->origin).text, text_quote(rule->pattern).text);
    }
}

void publications_close(publications *self)
{
    for (publication *each; (each = self->first); publication_free(each)) {
        self->first = each->next;
        store_remove(self->bundles, each->name);
    }
    self->unloaded = NULL;
    tdestroy(memory_take(&self->spent_names), free);
    free(memory_take(&self->rule_has_match));
}
