/* Scans a rank's stderr for Python tracebacks, and for messages that a peer is gone. */
#include "output/tracebacks.h"

#include <ctype.h>
#include <string.h>
#include <sys/wait.h>

#include "launcher_api/base.h"
#include "output/tail.h"

enum {
    LINE_BYTES = 1024
};

/* torch puts "[rank1]: " before each line of a traceback. */
static const char *skip_rank_prefix(const char *line)
{
    const char *end = strncmp(line, "[rank", strlen("[rank")) == 0 ? strstr(line, "]: ") : NULL;
    return end ? end + strlen("]: ") : line;
}

/* Whether the line looks like "KeyboardInterrupt" or "json.JSONDecodeError: bad". Unrelated output may appear in the
 * middle of a traceback. */
static bool names_exception(const char *line)
{
    const char *end = line;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '.')
        end++;
    return end > line && !isdigit((unsigned char)*line) && (*end == '\0' || *end == ':');
}

static void take_traceback_line(tracebacks *self, const char *raw)
{
    char clean[4 * LINE_BYTES + 2];
    *tail_print_line(clean, raw, raw + strlen(raw)) = '\0';
    clean[strcspn(clean, "\n")] = '\0';
    const char *line = skip_rank_prefix(clean);
    if (!names_exception(line))
        return;
    self->in_traceback = false;
    if (self->is_ignored)
        return;
    free(self->exception);
    self->exception = strdup(line);
    self->exception_lost_peer = lost_peer_is_meant(line) || (self->is_chained && self->exception_lost_peer);
    self->mentions_lost_peer = false;
}

/* It searches within the line, since a progress bar may have left text at its start. */
static void take_line(tracebacks *self, const char *line)
{
    if (strstr(line, "Traceback (most recent call last):")) {
        self->in_traceback = true;
        self->is_chained = self->next_is_chained;
        self->is_ignored = self->is_chained ? self->is_ignored : self->next_is_ignored;
    } else if (self->in_traceback) {
        take_traceback_line(self, line);
    } else {
        self->mentions_lost_peer |= lost_peer_is_meant(line);
    }
    self->mentions_timeout |= timeout_is_meant(line);
    self->next_is_ignored = strstr(line, "Exception ignored ") || strstr(line, "Exception in thread ");
    self->next_is_chained = strstr(line, "he above exception");
}

static void end_line(tracebacks *self)
{
    char line[LINE_BYTES + 1];
    if (self->line.size_bytes == 0)
        return;
    *(char *)mempcpy(line, self->line.data, self->line.size_bytes) = '\0';
    buffer_consume(&self->line, self->line.size_bytes);
    if (*skip_rank_prefix(line))
        take_line(self, line);
}

void tracebacks_add(tracebacks *self, const char *data, size_t size_bytes)
{
    for (const char *end = data + size_bytes; data < end;) {
        const char *stop = data;
        while (stop < end && *stop != '\n' && *stop != '\r')
            stop++;
        buffer_append(&self->line, data, size_min((size_t)(stop - data), LINE_BYTES - self->line.size_bytes));
        if (stop == end)
            return;
        end_line(self);
        data = stop + 1;
    }
}

void tracebacks_free(tracebacks *self)
{
    free(self->exception);
    buffer_free(&self->line);
    *self = (tracebacks){0};
}

const char *tracebacks_exception(const tracebacks *self, int wait_status)
{
    return wait_status == W_EXITCODE(EXIT_FAILURE, 0) ? self->exception : NULL;
}

bool tracebacks_show_lost_peer(tracebacks *self, int wait_status)
{
    end_line(self);
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGABRT) /* as an uncaught C++ exception ends */
        return false;
    return self->exception_lost_peer || (self->mentions_lost_peer && !tracebacks_exception(self, wait_status));
}
