/* Forks the process that does the disk's work, and collects its result. */
#include "keep/disk_task.h"

#include <signal.h>
#include <sys/mman.h>

#include "process/child.h"

static _Noreturn void run(disk_work work, const keep_folder *folder, const kept_step *step, disk_result *result)
{
    /* If it hangs in the kernel, the job's readers must still see the end of its output. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    rankrun_status status =
        work == DISK_WRITE ? step_files_write(folder, step) : step_files_read(folder, step, &result->found);
    result->failure = protocol_error(status);
    if (work == DISK_WRITE && status == RANKRUN_OK) {
        result->newest_step = folder_prune(folder);
        result->absent_node = folder_find_absent_node(folder);
    }
    _exit(EXIT_SUCCESS);
}

/* As fork(). */
static pid_t fork_with_files(const keep_folder *folder, const kept_step *step)
{
    int *kept_fds = calloc(step->buffer_count + 1, sizeof *kept_fds);
    if (!kept_fds)
        return -1;
    for (size_t i = 0; i < step->buffer_count; i++)
        kept_fds[i] = step->buffers[i].fd;
    kept_fds[step->buffer_count] = folder->lock_fd;
    pid_t pid = child_fork(kept_fds, step->buffer_count + 1);
    free(kept_fds);
    return pid;
}

rankrun_status disk_task_start(disk_task *self, disk_work work, const keep_folder *folder, const kept_step *step)
{
    disk_result *result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (result == MAP_FAILED)
        return error_no_memory();
    pid_t pid = fork_with_files(folder, step);
    if (pid == 0)
        run(work, folder, step, result);
    if (pid < 0) {
        rankrun_status status = error_system("cannot start a process for it");
        munmap(result, sizeof *result);
        return status;
    }
    *self = (disk_task){pid, work, step->number, result};
    return RANKRUN_OK;
}

disk_result disk_task_finish(disk_task *self, int wait_status)
{
    disk_result result = *self->result;
    if (wait_status != 0)
        result.failure = protocol_error(error_set(RANKRUN_E_SYSTEM, "the process that %s step %lld %s",
                                                  self->work == DISK_WRITE ? "wrote" : "read",
                                                  (long long)self->step_number, child_ending_text(wait_status).text));
    if (result.failure.head.value != RANKRUN_OK)
        protocol_take_error(&result.failure, sizeof result.failure);
    munmap(self->result, sizeof *self->result);
    *self = (disk_task){0};
    return result;
}

void disk_task_cancel(const disk_task *self)
{
    if (self->pid != 0)
        kill(self->pid, SIGKILL);
}
