/* Fetches and reads what faulthandler writes (Python 3.10 to 3.14): a heading, and then a line for each frame, the
 * innermost first:
 *
 *     File "train.py", line 41 in step
 */
#include "inspect/python_stack.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "io/safe_text.h"
#include "process/procfs.h"

#define FRAME_START "  File "

enum {
    DUMP_MOST_BYTES = 128 << 10, /* faulthandler stops at 100 frames, and cuts names at 500 characters */
    MOST_FRAMES = 100,
    CRASH_SLOT_BYTES = 1 << 18
};

/* ---- The pipe ---- */

typedef struct {
    pid_t pid;
    stack_pipe found;
} pipe_search;

static bool link_starts_with(const char *path, const char *start)
{
    char target[64] = "";
    return readlink(path, target, strlen(start)) > 0 && strcmp(target, start) == 0;
}

/* The link is read first, since stat() of a file could hang on its file system. */
static bool identify_pipe(const char *path, ino_t *inode)
{
    struct stat file;
    if (!link_starts_with(path, "pipe:") || stat(path, &file) < 0)
        return false;
    *inode = file.st_ino;
    return true;
}

static void consider_descriptor(int number, void *context)
{
    pipe_search *search = context;
    ino_t inode;
    if (search->found.number < 0 &&
        link_starts_with(procfs_descriptor_path(search->pid, number).text, "/memfd:" CRASH_LOG_NAME) &&
        identify_pipe(procfs_descriptor_path(search->pid, number - 1).text, &inode))
        search->found = (stack_pipe){number - 1, inode};
}

stack_pipe stack_pipe_find(pid_t pid)
{
    pipe_search search = {pid, {.number = -1}};
    procfs_list_folder(pid, "fd", consider_descriptor, &search);
    return search.found;
}

/* It is opened anew each time, so that a survey of any size needs one descriptor. */
bool stack_pipe_read(pid_t pid, stack_pipe pipe, buffer *dump)
{
    phrase path = procfs_descriptor_path(pid, pipe.number);
    ino_t inode;
    if (!identify_pipe(path.text, &inode) || inode != pipe.inode)
        return false;
    scoped_fd fd = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    char block[4096];
    for (ssize_t got; fd >= 0 && dump->size_bytes < DUMP_MOST_BYTES && (got = read(fd, block, sizeof block)) > 0;) {
        if (!buffer_append(dump, block, (size_t)got))
            break;
    }
    return true;
}

/* ---- Frames ---- */

typedef struct {
    const char *start, *end;
} frame;

static const char *frame_find(frame self, const char *part)
{
    return memmem(self.start, (size_t)(self.end - self.start), part, strlen(part));
}

static bool is_how_rankrun_called_program(frame self)
{
    return frame_find(self, "/rankrun/_forkserver.py\"") || frame_find(self, "/rankrun/_spawn/rank.py\"");
}

/* The first run of whole frames, less the import system's and those that differ between start methods. The innermost is
 * never left out. */
static size_t split_frames(const char *dump, size_t size_bytes, frame frames[MOST_FRAMES])
{
    size_t count = 0;
    for (const char *end; size_bytes > 0 && count < MOST_FRAMES && (end = memchr(dump, '\n', size_bytes));) {
        frame line = {dump, end};
        bool is_frame = frame_find(line, FRAME_START) == dump;
        if (count > 0 && (!is_frame || is_how_rankrun_called_program(line)))
            break;
        if (is_frame && (count == 0 || !frame_find(line, "\"<frozen importlib.")))
            frames[count++] = line;
        size_bytes -= (size_t)(end + 1 - dump);
        dump = end + 1;
    }
    return count;
}

static void print_frame(frame self, FILE *out)
{
    const char *number = frame_find(self, "\", line ");
    const char *function = number ? frame_find((frame){number, self.end}, " in ") : NULL;
    if (function) {
        safe_text_print(self.start, (size_t)(function - self.start), out);
        fputc(',', out);
        self.start = function;
    }
    safe_text_print(self.start, (size_t)(self.end - self.start), out);
    fputc('\n', out);
}

void python_stack_print(const char *dump, size_t size_bytes, FILE *out)
{
    frame frames[MOST_FRAMES];
    size_t count = split_frames(dump, size_bytes, frames);
    if (count == MOST_FRAMES)
        fputs("  ...\n", out);
    while (count > 0)
        print_frame(frames[--count], out);
}

bool python_stack_awaits_thread(const char *dump, size_t size_bytes)
{
    frame frames[MOST_FRAMES];
    return split_frames(dump, size_bytes, frames) > 0 && frame_find(frames[0], "/threading.py\"");
}

/* ---- The crash log ---- */

static const char *find_last(const char *text, const char *part)
{
    const char *last = NULL;
    for (const char *found = text; (found = strstr(found, part)); found++)
        last = found;
    return last;
}

/* If the thread that crashed ran no Python, the main thread stands in. That is listed last. */
static const char *find_crashed_thread(const char *slot)
{
    const char *crash = find_last(slot, "Fatal Python error: ");
    if (!crash)
        return NULL;
    const char *current = strstr(crash, "\nCurrent thread 0x");
    const char *first_line = current ? strchr(current + 1, '\n') : NULL;
    if (first_line && strncmp(first_line + 1, FRAME_START, strlen(FRAME_START)) == 0)
        return current;
    return find_last(crash, "\nThread 0x");
}

char *crash_log_find(int log_fd, pid_t pid)
{
    scoped_free char *slot = calloc(1, CRASH_SLOT_BYTES + 1);
    if (!slot || pread(log_fd, slot, CRASH_SLOT_BYTES, (off_t)pid * CRASH_SLOT_BYTES) <= 0)
        return NULL;
    const char *thread = find_crashed_thread(slot);
    text_stream frames;
    if (!thread || !text_stream_open(&frames))
        return NULL;
    python_stack_print(thread, strlen(thread), frames.file);
    return text_stream_finish(&frames);
}
