/* Lays out the status of a job, or a list of jobs. */
#include "inspect/table.h"

#include <string.h>

#include "io/json_text.h"
#include "io/safe_text.h"
#include "launcher_api/base.h"

enum {
    LEAST_LAST_COLUMNS = 12
};

static const phrase unknown = {"-"};

/* "4.2s", "3m07s", "5h02m" */
static phrase time_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double seconds = json_number_value(value);
    if (!json_is_number(value) || seconds < 0 || seconds > INT32_MAX)
        return unknown;
    int whole = (int)seconds;
    phrase time;
    if (whole < 60)
        snprintf(time.text, sizeof time.text, "%.1fs", seconds);
    else if (whole < 3600)
        snprintf(time.text, sizeof time.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(time.text, sizeof time.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return time;
}

static phrase bytes_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? text_bytes((uint64_t)json_integer_value(value)) : unknown;
}

static phrase number_at(const json_t *object, const char *key, const char *unit)
{
    const json_t *value = json_object_get(object, key);
    phrase number = unknown;
    if (json_is_number(value))
        snprintf(number.text, sizeof number.text, "%.0f%s", json_number_value(value), unit);
    return number;
}

static const char *word_at(const json_t *object, const char *key)
{
    return *json_text_at(object, key) ? json_text_at(object, key) : unknown.text;
}

static int widest(const json_t *rows, const char *key, const char *title)
{
    size_t most = strlen(title);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t length = strlen(word_at(json_array_get(rows, i), key));
        most = length > most ? length : most;
    }
    return (int)most;
}

static int print_padded(const char *text, int width, FILE *out)
{
    safe_text_print(text, strlen(text), out);
    return (int)strlen(text) + fprintf(out, "%*s  ", width - (int)strlen(text), "");
}

/* It counts a column for each character. */
static void print_last(const char *text, int used_columns, int columns, FILE *out)
{
    int room = columns - used_columns > LEAST_LAST_COLUMNS ? columns - used_columns : LEAST_LAST_COLUMNS;
    const char *end = text;
    for (; *end && (columns == 0 || room > 0); room--)
        end += text_character_bytes(end) > 0 ? text_character_bytes(end) : 1;
    safe_text_print(text, (size_t)(end - text), out);
    fputc('\n', out);
}

static phrase command_of(const json_t *job)
{
    return json_words_text(json_object_get(job, "command"));
}

static void print_kept(const json_t *kept, FILE *out)
{
    if (json_is_integer(json_object_get(kept, "memory_step")) || json_is_integer(json_object_get(kept, "disk_step")))
        fprintf(out, "newest step in memory: %s, on disk: %s\n", number_at(kept, "memory_step", "").text,
                number_at(kept, "disk_step", "").text);
}

static void print_job_line(const json_t *job, int columns, FILE *out)
{
    int used = fprintf(out, "job %d, attempt %s, up %s, ", (int)json_integer_at(job, "pid"),
                       number_at(job, "attempt", "").text, time_at(job, "uptime_s").text);
    const char *state = word_at(job, "state");
    safe_text_print(state, strlen(state), out);
    used += (int)strlen(state) + fprintf(out, ": ");
    print_last(command_of(job).text, used, columns, out);
}

void table_print_ranks(const json_t *job, int columns, FILE *out)
{
    const json_t *ranks = json_object_get(job, "ranks");
    int state_width = widest(ranks, "state", "sleeping"), wait_width = widest(ranks, "waits_in", "WAITS IN");
    print_job_line(job, columns, out);
    print_kept(json_object_get(job, "kept"), out);
    if (json_array_size(ranks) == 0)
        return;
    fprintf(out, "%4s %7s  %-*s  %4s %10s %10s %6s  %-*s  LAST LINE\n", "RANK", "PID", state_width, "STATE", "CPU",
            "PRIVATE", "SHARED", "IDLE", wait_width, "WAITS IN");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        int used = fprintf(out, "%4d %7s  ", (int)json_integer_at(rank, "rank"), number_at(rank, "pid", "").text);
        used += print_padded(word_at(rank, "state"), state_width, out);
        used += fprintf(out, "%4s %10s %10s %6s  ", number_at(rank, "cpu_percent", "%").text,
                        bytes_at(rank, "private_bytes").text, bytes_at(rank, "shared_bytes").text,
                        time_at(rank, "idle_s").text);
        used += print_padded(word_at(rank, "waits_in"), wait_width, out);
        print_last(word_at(rank, "last_line"), used, columns, out);
    }
}

void table_print_jobs(const json_t *jobs, int columns, FILE *out)
{
    int state_width = widest(jobs, "state", "STATE");
    fprintf(out, "%7s %5s %7s  %-*s  COMMAND\n", "PID", "RANKS", "UP", state_width, "STATE");
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        int used = fprintf(out, "%7d %5zu %7s  ", (int)json_integer_at(job, "pid"),
                           json_array_size(json_object_get(job, "ranks")), time_at(job, "uptime_s").text);
        used += print_padded(word_at(job, "state"), state_width, out);
        print_last(command_of(job).text, used, columns, out);
    }
}
