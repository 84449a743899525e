/* Reads and prints the forms of value that only torchrun's settings have. */
#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "config/values.h"
#include "config/words.h"

static rankrun_status nodes_read(const assignment *given)
{
    char *colon = strchr(given->text, ':');
    if (colon)
        *colon = '\0';
    int least = 0, most = 0;
    rankrun_status status = value_read_number(given->text, given->setting, &least);
    if (status == RANKRUN_OK)
        status = value_read_number(colon ? colon + 1 : given->text, given->setting, &most);
    if (colon)
        *colon = ':';
    if (status != RANKRUN_OK)
        return status;
    if (least > most)
        return error_set(RANKRUN_E_INVALID, "the range %d:%d runs backwards", least, most);
    nodes_setting *nodes = given->field;
    nodes->value = least;
    nodes->most = most;
    return RANKRUN_OK;
}

static void nodes_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    const nodes_setting *nodes = field;
    fprintf(out, "%d", nodes->value);
    if (nodes->most > nodes->value)
        fprintf(out, ":%d", nodes->most);
}

const value_type type_nodes = {.read = nodes_read, .print = nodes_print};

static bool is_host(const char *text)
{
    const char *at = text;
    while (isalnum((unsigned char)*at) || (*at && strchr("_.:-", *at)))
        at++;
    return at != text && *at == '\0';
}

/* As torchrun reads it: the port follows the last colon, unless that is within the brackets of an IPv6 address. */
static rankrun_status endpoint_read(const assignment *given)
{
    static const setting port_number = {.name = "the port", .most = UINT16_MAX};
    phrase typed = text_quote(given->text);
    char *host = words_trim(given->text);
    char *colon = strrchr(host, ':');
    int port = CONFIG_NONE;
    rankrun_status status = RANKRUN_OK;
    if (colon && !strchr(colon, ']')) {
        *colon = '\0';
        status = value_read_number(colon + 1, &port_number, &port);
    }
    size_t length = strlen(host);
    if (*host == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        host++;
    }
    if (status != RANKRUN_OK || !is_host(host))
        return error_set(RANKRUN_E_INVALID, "%s cannot be %s; write HOST or HOST:PORT, with a port from 0 to %d",
                         given->setting->name, typed.text, port_number.most);
    endpoint_setting *endpoint = given->field;
    endpoint->host = host;
    endpoint->port = port;
    return RANKRUN_OK;
}

static void endpoint_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    const endpoint_setting *endpoint = field;
    fprintf(out, strchr(endpoint->host, ':') ? "[%s]" : "%s", endpoint->host);
    if (endpoint->port != CONFIG_NONE)
        fprintf(out, ":%d", endpoint->port);
}

const value_type type_endpoint = {.read = endpoint_read, .print = endpoint_print, .empty_is_unset = true};

/* The signals that may stop a job. The others cannot be caught, mean that the launcher has crashed, or are needed for
 * job control and reaping. */
static const keyword signal_names[] = {{"SIGTERM", SIGTERM}, {"SIGINT", SIGINT},   {"SIGHUP", SIGHUP},
                                       {"SIGQUIT", SIGQUIT}, {"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2},
                                       {"SIGABRT", SIGABRT}, {"SIGALRM", SIGALRM}, {"SIGURG", SIGURG},
                                       {"SIGXCPU", SIGXCPU}, {"SIGPWR", SIGPWR},   {NULL, 0}};

static rankrun_status signals_read(const assignment *given)
{
    uint64_t mask = 0;
    char *cursor = given->text;
    for (const char *item = words_next_item(&cursor); item; item = words_next_item(&cursor)) {
        char name[64];
        snprintf(name, sizeof name, "%s%s", strncasecmp(item, "SIG", 3) == 0 ? "" : "SIG", item);
        int number;
        if (value_read_keyword(name, "signal", signal_names, &number) != RANKRUN_OK)
            return error_set(RANKRUN_E_INVALID, "rankrun cannot stop a job on %s%s", text_quote(item).text,
                             value_advice(name, "", signal_names).text);
        mask |= SIGNAL_BIT(number);
    }
    if (mask == 0)
        return error_set(RANKRUN_E_INVALID, "%s names no signal", given->setting->name);
    ((signals_setting *)given->field)->mask = mask;
    return RANKRUN_OK;
}

static void signals_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    const char *comma = "";
    for (const keyword *each = signal_names; each->word; each++) {
        if (((const signals_setting *)field)->mask & SIGNAL_BIT(each->value)) {
            fprintf(out, "%s%s", comma, each->word);
            comma = ",";
        }
    }
}

const value_type type_signals = {.read = signals_read, .print = signals_print};

enum {
    STREAM_STDOUT = 1,
    STREAM_STDERR = 2
};

/* Fills in the streams of each local rank from "3" or "0:1,1:2". */
static bool streams_parse(const char *text, uint8_t chosen[CONFIG_MAX_RANKS])
{
    if (text[0] >= '0' && text[0] <= '3' && text[1] == '\0') {
        memset(chosen, text[0] - '0', CONFIG_MAX_RANKS);
        return true;
    }
    for (const char *at = text;; at++) {
        char *end;
        long rank = strtol(at, &end, 10);
        if (end == at || rank < 0 || rank >= CONFIG_MAX_RANKS || end[0] != ':' || end[1] < '0' || end[1] > '3')
            return false;
        chosen[rank] = (uint8_t)(end[1] - '0');
        at = end + 2;
        if (*at != ',')
            return *at == '\0';
    }
}

static bool streams_collect(arena *memory, const uint8_t chosen[CONFIG_MAX_RANKS], int stream, range_set *set)
{
    *set = (range_set){.ranges = arena_allocate(memory, CONFIG_MAX_RANKS / 2 * sizeof *set->ranges)};
    if (!set->ranges)
        return false;
    for (int rank = 0; rank < CONFIG_MAX_RANKS; rank++) {
        if (chosen[rank] & stream)
            range_set_append(set, rank);
    }
    if (set->highest_named == CONFIG_MAX_RANKS - 1)
        set->ranges[set->count - 1].last = RANGE_OPEN;
    return true;
}

static rankrun_status streams_read(const assignment *given)
{
    uint8_t chosen[CONFIG_MAX_RANKS] = {0};
    if (!streams_parse(given->text, chosen))
        return error_set(RANKRUN_E_INVALID,
                         "%s cannot be %s; use 0 (neither), 1 (stdout), 2 (stderr) or 3 (both), or one of those for "
                         "each local rank, as in 0:1,1:2",
                         given->setting->name, text_quote(given->text).text);
    streams_setting *streams = given->field;
    streams->text = given->text;
    if (!streams_collect(&given->config->arena, chosen, STREAM_STDOUT, &streams->stdout_ranks) ||
        !streams_collect(&given->config->arena, chosen, STREAM_STDERR, &streams->stderr_ranks))
        return error_no_memory();
    return RANKRUN_OK;
}

static void streams_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    words_print_value(((const streams_setting *)field)->text, out);
}

const value_type type_streams = {.read = streams_read, .print = streams_print};

/* As in torchrun, a "$" that starts no known macro is plain text. */
static rankrun_status line_prefix_read(const assignment *given)
{
    if (strchr(given->text, '\n') || strlen(given->text) > CONFIG_MAX_PREFIX_BYTES)
        return error_set(RANKRUN_E_INVALID, "%s cannot be %s; use one line of at most %d bytes", given->setting->name,
                         text_quote(given->text).text, CONFIG_MAX_PREFIX_BYTES);
    return type_text.read(given);
}

const value_type type_line_prefix = {.read = line_prefix_read, .print = value_print_text, .empty_is_unset = true};

/* Accepts any value, or if the setting has a keyword, only that. */
static rankrun_status ignored_read(const assignment *given)
{
    const setting *self = given->setting;
    if (self->keywords && !words_match(given->text, self->keywords->word))
        return error_set(RANKRUN_E_INVALID, "rankrun supports only %s, not %s; --report FILE records a job's outcome",
                         self->keywords->word, text_quote(given->text).text);
    return RANKRUN_OK;
}

const value_type type_ignored = {.read = ignored_read, .empty_is_unset = true};

static rankrun_status refused_read(const assignment *given)
{
    return error_set(RANKRUN_E_INVALID, "rankrun does not support this torchrun option; %s", given->setting->help);
}

const value_type type_refused = {.read = refused_read, .empty_is_unset = true};
