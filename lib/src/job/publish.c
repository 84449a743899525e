/* Puts bundles in the launcher's store by name, and gets them from there. */
#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/scoped.h"
#include "job/pack.h"
#include "job/request.h"
#include "memory/host.h"

static const char all_readonly[] = {RANKRUN_READONLY, '*', '\0', '\0'}; /* a rule list, as in base/rules.h */

static rankrun_status check_call(const rankrun_job *job, const char *name)
{
    if (!name || !*name)
        return error_set(RANKRUN_E_INVALID, "a published bundle needs a name");
    if (!job->control.has_launcher)
        return error_set(RANKRUN_E_UNSUPPORTED, "only the launcher holds published bundles; start this with rankrun");
    return RANKRUN_OK;
}

/* Makes a request in which the name follows the head, and then each of `more`, which may be NULL. */
static rankrun_status write_request(message_head head, const char *name, const char *const *more, message *result)
{
    size_t text_bytes = strlen(name) + 1;
    for (size_t i = 0; more && more[i]; i++)
        text_bytes += strlen(more[i]) + 1;
    if (text_bytes > REQUEST_TEXT_BYTES)
        return error_set(RANKRUN_E_LIMIT, "the name and the policies take over %d bytes; use wider patterns",
                         REQUEST_TEXT_BYTES);
    result->size_bytes = sizeof head + text_bytes;
    result->head = malloc(result->size_bytes);
    if (!result->head)
        return error_no_memory();
    char *end = stpcpy(mempcpy(result->head, &head, sizeof head), name);
    for (size_t i = 0; more && more[i]; i++)
        end = stpcpy(end + 1, more[i]);
    return RANKRUN_OK;
}

static rankrun_status lend(const rankrun_bundle *bundle, fd_list *fds)
{
    int data_fd = fcntl(bundle->segments[bundle->groups[0].grant.segment].fd, F_DUPFD_CLOEXEC, 0);
    if (data_fd < 0)
        return error_system("cannot lend the bundle's memory");
    *fds = (fd_list){{-1, data_fd}, 2};
    return table_export(&bundle->table, &fds->fds[0]);
}

static rankrun_status copy_from_host(const rankrun_bundle *bundle, fd_list *fds)
{
    scoped(manifest_close) manifest packed = MANIFEST_EMPTY;
    rankrun_status status = bundle_pack(bundle, all_readonly, &packed);
    if (status != RANKRUN_OK)
        return status;
    int data_fd = packed.segment_count > 0 ? fd_take(&packed.segments[0].fd) : io_memfd_sealed("rankrun-empty", "", 0);
    if (data_fd < 0)
        return error_system("cannot get memory for the bundle");
    *fds = (fd_list){{fd_take(&packed.table_fd), data_fd}, 2};
    return RANKRUN_OK;
}

static rankrun_status copy_from_gpu(const rankrun_bundle *bundle, fd_list *fds)
{
    const table *held = &bundle->table;
    scoped_free tensor_info *tensors = table_tensors(held);
    scoped(table_free) table layout = {0};
    scoped(host_draft_close) host_draft draft = {.fd = -1};
    rankrun_status status = tensors ? table_build(tensors, held->tensor_count, NULL, 1, &layout) : error_no_memory();
    if (status == RANKRUN_OK)
        status = host_draft_open(size_max(layout.group_bytes[0], 1), true, &draft);
    for (size_t i = 0; status == RANKRUN_OK && i < held->tensor_count; i++) {
        const table_entry *entry = &layout.entries[i];
        if (entry->owner == i && entry->nbytes > 0)
            status = bundle->backend->read(draft.base + entry->offset_bytes, bundle->tensors[i].data, entry->nbytes);
    }
    segment copy;
    if (status == RANKRUN_OK)
        status = host_draft_publish(&draft, RANKRUN_READONLY, &copy);
    if (status != RANKRUN_OK)
        return status;
    *fds = (fd_list){{-1, copy.fd}, 2};
    return table_export(&layout, &fds->fds[0]);
}

/* Gives the descriptors of a MESSAGE_PUBLISH. */
static rankrun_status attach_values(const rankrun_bundle *bundle, fd_list *fds)
{
    if (!device_is_host(&bundle->device))
        return copy_from_gpu(bundle, fds);
    bool is_sealed = bundle->owns_segment && bundle->groups[0].grant.policy == RANKRUN_READONLY;
    return is_sealed ? lend(bundle, fds) : copy_from_host(bundle, fds);
}

static rankrun_status publish(rankrun_job *job, const char *name, const rankrun_bundle *bundle,
                              const char *const *policies, unsigned flags)
{
    if (!bundle)
        return error_set(RANKRUN_E_INVALID, "the bundle is NULL");
    if (flags & ~(unsigned)(RANKRUN_REUSE | RANKRUN_ON_HOST | RANKRUN_NO_JOB_POLICIES))
        return error_set(RANKRUN_E_INVALID, "%#x is not a union of rankrun_publish_flags", flags);
    message request = {0};
    scoped(message_close) message answer = {0};
    rankrun_status status = write_request(message_head_of(MESSAGE_PUBLISH, (int32_t)flags), name, policies, &request);
    if (status == RANKRUN_OK)
        status = attach_values(bundle, &request.fds);
    if (status == RANKRUN_OK) {
        pthread_mutex_lock(&job->store_lock);
        status = request_once(job, &request, &answer);
        pthread_mutex_unlock(&job->store_lock);
    }
    message_close(&request);
    return status;
}

rankrun_status job_publish(rankrun_job *job, const char *name, const rankrun_bundle *bundle,
                           const char *const *policies, unsigned flags)
{
    rankrun_status status = job_enter(job, "rankrun_publish()");
    if (status != RANKRUN_OK)
        return status;
    status = check_call(job, name);
    if (status == RANKRUN_OK)
        status = publish(job, name, bundle, policies, flags);
    job_exit(job);
    return status;
}

/* Asks once, and opens the bundle if it is there. */
static rankrun_status try_lookup(rankrun_job *job, const message *request, lookup_result *result,
                                 rankrun_bundle **bundle)
{
    scoped(message_close) message answer = {0};
    pthread_mutex_lock(&job->store_lock);
    rankrun_status status = request_once(job, request, &answer);
    *result = status == RANKRUN_OK ? (lookup_result)answer.head->value : LOOKUP_ABSENT;
    if (*result == LOOKUP_FOUND)
        status = bundle_from_store(&answer, answer.head->serial != 0, &job->control_block.activities[job->local_rank],
                                   bundle);
    if (*result == LOOKUP_FOUND && status == RANKRUN_OK) {
        request->head->kind = MESSAGE_TAKEN;
        control_send(&job->control, request);
    }
    pthread_mutex_unlock(&job->store_lock);
    return status;
}

static rankrun_status look_up(rankrun_job *job, const char *name, int local_publisher, int timeout_ms,
                              rankrun_bundle **bundle)
{
    scoped_wait(&job->control_block, job->local_rank, WAIT_LOOKUP, local_publisher);
    int64_t deadline_ns = deadline_after_ms(timeout_ms);
    scoped(message_close) message request = {0};
    rankrun_status status = write_request(message_head_of(MESSAGE_LOOKUP, RANK_UPLOADS), name, NULL, &request);
    while (status == RANKRUN_OK) {
        /* Both are read before the launcher is asked, so a rank that is seen gone has had its bundles stored. */
        uint64_t change_count = request_count_changes(job);
        int gone = control_block_find_gone(&job->control_block, job->local_rank, local_publisher);
        lookup_result result;
        status = try_lookup(job, &request, &result, bundle);
        if (status != RANKRUN_OK || result == LOOKUP_FOUND)
            return status;
        if (result == LOOKUP_ABSENT && gone >= 0) {
            status = control_block_report_gone(&job->control_block, job->local_rank, gone);
            return error_wrap(status, "%s was never published", text_quote(name).text);
        }
        status = request_await_change(job, change_count, result == LOOKUP_ABSENT ? deadline_ns : NO_DEADLINE);
    }
    if (status == RANKRUN_E_TIMEOUT)
        error_format("%s was not published within %d ms", text_quote(name).text, timeout_ms);
    return status;
}

rankrun_status job_lookup(rankrun_job *job, const char *name, int from, int timeout_ms, rankrun_bundle **bundle)
{
    if (!bundle)
        return error_set(RANKRUN_E_INVALID, "the pointer for the bundle is NULL");
    *bundle = NULL;
    rankrun_status status = job_enter(job, "rankrun_lookup()");
    if (status != RANKRUN_OK)
        return status;
    int local_publisher = RANKRUN_ANY;
    status = check_call(job, name);
    if (status == RANKRUN_OK && from != RANKRUN_ANY)
        status = job_local_peer(job, from, &local_publisher);
    if (status == RANKRUN_OK)
        status = look_up(job, name, local_publisher, timeout_ms, bundle);
    job_exit(job);
    return status;
}
