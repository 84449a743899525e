/* Asks the launcher for something, and waits for its answer. */
#include "job/job.h"

enum {
    BUSY_PATIENCE_MS = 30000
};

rankrun_status job_request(rankrun_job *job, message_kind kind, letter *answer)
{
    int64_t deadline_ns = deadline_after_ms(BUSY_PATIENCE_MS);
    bell *own = &job->board.seats[job->local_rank].mail;
    for (backoff pause = {0};;) {
        rankrun_status status = control_ask(&job->control, kind, 0, answer);
        if (status != RANKRUN_OK || answer->head->kind != MESSAGE_BUSY)
            return status;
        letter_close(answer);
        inbox_make_room(job);
        uint32_t heard = bell_listen(own);
        status = job_check_still_open(job);
        if (status == RANKRUN_OK)
            status = bell_back_off(own, heard, deadline_ns, &pause);
        if (status == RANKRUN_E_TIMEOUT)
            return error_set(RANKRUN_E_LIMIT, "the launcher cannot answer while so many bundles wait to be received; "
                                              "raise the limit on descriptors with \"ulimit -n\"");
        if (status != RANKRUN_OK)
            return status;
    }
}
