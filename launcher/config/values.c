/* Parses and prints the general types of value: numbers, switches, times, paths, commands and the like. */
#include "config/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "config/words.h"
#include "launcher_api/tensors.h"

static const keyword *keyword_find(const keyword *keywords, const char *text)
{
    for (; keywords && keywords->word; keywords++) {
        if (words_match(text, keywords->word))
            return keywords;
    }
    return NULL;
}

const char *keyword_name(const keyword *keywords, int value)
{
    for (; keywords && keywords->word; keywords++) {
        if (keywords->value == value)
            return keywords->word;
    }
    return NULL;
}

phrase value_advice(const char *text, const char *first, const keyword *keywords)
{
    spelling search = {.word = text};
    for (const keyword *each = keywords; each->word; each++)
        spelling_offer(&search, each->word);
    if (search.best)
        return faults_suggestion(&search);
    phrase advice;
    char *end = stpcpy(stpcpy(advice.text, "; use "), first);
    for (const keyword *each = keywords; each->word; each++) {
        if (*first || each != keywords)
            end = stpcpy(end, each[1].word ? ", " : " or ");
        end = stpcpy(end, each->word);
    }
    return advice;
}

rankrun_status value_read_keyword(const char *text, const char *what, const keyword *keywords, int *value)
{
    const keyword *found = keyword_find(keywords, text);
    if (!found)
        return error_set(RANKRUN_E_INVALID, "unknown %s %s%s", what, text_quote(text).text,
                         value_advice(text, "", keywords).text);
    *value = found->value;
    return RANKRUN_OK;
}

rankrun_status value_read_number(const char *text, const setting *self, int *value)
{
    if (self->most == 0 || keyword_find(self->keywords, text))
        return value_read_keyword(text, self->name, self->keywords, value);
    char *end;
    long long number = strtoll(text, &end, 10);
    bool is_number = end != text && *end == '\0';
    if (is_number && number >= self->least && number <= self->most) {
        *value = (int)number;
        return RANKRUN_OK;
    }
    if (!is_number && self->keywords)
        return error_set(RANKRUN_E_INVALID, "%s cannot be %s%s", self->name, text_quote(text).text,
                         value_advice(text, "a whole number", self->keywords).text);
    return error_set(RANKRUN_E_INVALID, "%s cannot be %s; use a whole number from %d to %s%d", self->name,
                     text_quote(text).text, self->least, number > self->most ? "the limit of " : "", self->most);
}

static rankrun_status number_read(const assignment *given)
{
    return value_read_number(given->text, given->setting, &((int_setting *)given->field)->value);
}

static void number_print(const setting *self, const void *field, FILE *out)
{
    int value = ((const int_setting *)field)->value;
    const char *word = keyword_name(self->keywords, value);
    if (word)
        fputs(word, out);
    else
        fprintf(out, "%d", value);
}

const value_type type_number = {.read = number_read, .print = number_print};

static rankrun_status switch_read(const assignment *given)
{
    static const keyword answers[] = {{"yes", 1},   {"no", 0}, {"on", 1}, {"off", 0}, {"true", 1},
                                      {"false", 0}, {"1", 1},  {"0", 0},  {NULL, 0}};
    const keyword *answer = keyword_find(answers, given->text);
    if (!answer)
        return error_set(RANKRUN_E_INVALID, "%s cannot be %s; use yes or no", given->setting->name,
                         text_quote(given->text).text);
    ((bool_setting *)given->field)->value = answer->value;
    return RANKRUN_OK;
}

static void switch_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    fputs(((const bool_setting *)field)->value ? "yes" : "no", out);
}

const value_type type_switch = {.read = switch_read, .print = switch_print};

enum {
    SECOND_MS = 1000,
    MINUTE_MS = 60 * SECOND_MS,
    HOUR_MS = 60 * MINUTE_MS,
    DAY_MS = 24 * HOUR_MS,
    DURATION_MAX_DAYS = 10000
};

/* The first name of each unit is the one that is printed. */
static const keyword time_units[] = {
    {"d", DAY_MS},      {"day", DAY_MS},       {"days", DAY_MS},       {"h", HOUR_MS},
    {"hr", HOUR_MS},    {"hour", HOUR_MS},     {"hours", HOUR_MS},     {"m", MINUTE_MS},
    {"min", MINUTE_MS}, {"minute", MINUTE_MS}, {"minutes", MINUTE_MS}, {"s", SECOND_MS},
    {"sec", SECOND_MS}, {"second", SECOND_MS}, {"seconds", SECOND_MS}, {"ms", 1},
    {NULL, 0}};

/* Adds up terms such as "1h 30m". A number with no unit is seconds, if it stands alone. */
static bool duration_parse(const char *text, double *total_ms)
{
    *total_ms = 0;
    for (const char *at = text; *at;) {
        char *end;
        double amount = strtod(at, &end);
        if (end == at || end != at + strspn(at, "0123456789."))
            return false;
        if (at == text && *end == '\0') {
            *total_ms = amount * SECOND_MS;
            return true;
        }
        char unit_name[sizeof "minutes?"] = "";
        at = end + words_blank_bytes(end);
        for (size_t i = 0; isalpha((unsigned char)*at) && i + 1 < sizeof unit_name; i++)
            unit_name[i] = *at++;
        const keyword *unit = keyword_find(time_units, unit_name);
        if (!unit)
            return false;
        *total_ms += amount * unit->value;
        at += words_blank_bytes(at);
    }
    return true;
}

static rankrun_status duration_read(const assignment *given)
{
    const setting *self = given->setting;
    duration_setting *duration = given->field;
    const keyword *word = keyword_find(self->keywords, given->text);
    if (word) {
        duration->value_ms = word->value;
        return RANKRUN_OK;
    }
    double total_ms;
    if (!duration_parse(given->text, &total_ms) || total_ms < self->least ||
        total_ms > (double)DURATION_MAX_DAYS * DAY_MS)
        return error_set(RANKRUN_E_INVALID, "%s cannot be %s; use a time such as 90s, 15m or 2h%s", self->name,
                         text_quote(given->text).text, self->keywords ? ", or none" : "");
    duration->value_ms = (int64_t)(total_ms * 2 + 1) / 2;
    return RANKRUN_OK;
}

phrase duration_text(int64_t duration_ms)
{
    phrase text = {"0s"};
    const keyword *unit = time_units;
    while (duration_ms % unit->value != 0)
        unit++;
    if (duration_ms != 0)
        snprintf(text.text, sizeof text.text, "%" PRId64 "%s", duration_ms / unit->value, unit->word);
    return text;
}

static void duration_print(const setting *self, const void *field, FILE *out)
{
    int64_t value_ms = ((const duration_setting *)field)->value_ms;
    fputs(value_ms < 0 ? keyword_name(self->keywords, (int)value_ms) : duration_text(value_ms).text, out);
}

const value_type type_duration = {.read = duration_read, .print = duration_print};

static rankrun_status text_read(const assignment *given)
{
    ((text_setting *)given->field)->value = given->text;
    return RANKRUN_OK;
}

void value_print_text(const setting *self, const void *field, FILE *out)
{
    (void)self;
    words_print_value(((const text_setting *)field)->value, out);
}

const value_type type_text = {.read = text_read, .print = value_print_text, .empty_is_unset = true};

bool value_is_relative_path(const setting *self, const char *path)
{
    bool is_hub_name = (self->places & IN_MODEL) && hub_id_of(path);
    return *path != '/' && !is_hub_name;
}

static rankrun_status path_read(const assignment *given)
{
    const char *start = "", *rest = given->text;
    if (*rest == '~' && (rest[1] == '/' || rest[1] == '\0')) {
        if (!given->home)
            return error_set(RANKRUN_E_INVALID, "HOME is not set, so %s names nothing; write the whole path",
                             text_quote(rest).text);
        start = given->home;
        rest++;
    } else if (value_is_relative_path(given->setting, rest)) {
        start = given->folder;
    }
    const char *path = arena_format(&given->config->arena, "%s%s", start, rest);
    if (!path)
        return error_no_memory();
    ((text_setting *)given->field)->value = path;
    return RANKRUN_OK;
}

const value_type type_path = {.read = path_read, .print = value_print_text};

/* Removes quotes that enclose the whole command, so that it is split into words, unless they enclose a file's name. */
static const char *command_unquote(arena *memory, const char *text)
{
    if (!words_are_quoted(text))
        return text;
    char *copy = arena_copy(memory, text, strlen(text));
    if (!copy)
        return NULL;
    const char *inside = words_unquote(copy);
    struct stat file;
    return stat(inside, &file) == 0 ? text : inside;
}

static rankrun_status command_read(const assignment *given)
{
    const char *text = command_unquote(&given->config->arena, given->text);
    if (!text)
        return error_no_memory();
    char **argv;
    size_t argc;
    rankrun_status status = words_split(&given->config->arena, text, given->home, &argv, &argc);
    if (status != RANKRUN_OK)
        return status;
    if (argc == 0 || *argv[0] == '\0')
        return error_set(RANKRUN_E_INVALID, "the command names no program");
    command_setting *command = given->field;
    command->argv = argv;
    command->argc = argc;
    return RANKRUN_OK;
}

static void command_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    const command_setting *command = field;
    for (size_t i = 0; i < command->argc; i++) {
        fputs(i > 0 ? " " : "", out);
        words_print_argument(command->argv[i], command->argc == 1, out);
    }
}

const value_type type_command = {.read = command_read, .print = command_print, .keeps_quotes = true};

static bool is_module_name(const char *name)
{
    for (const char *at = name; *at; at++) {
        bool starts_part = at == name || at[-1] == '.';
        bool is_letter = isalpha((unsigned char)*at) || *at == '_' || !isascii(*at);
        if (!is_letter && (starts_part || !(isdigit((unsigned char)*at) || (*at == '.' && at[1]))))
            return false;
    }
    return *name != '\0';
}

static rankrun_status modules_read(const assignment *given)
{
    static const keyword special[] = {{"auto", false}, {"none", true}, {NULL, 0}};
    char *joined = arena_allocate(&given->config->arena, strlen(given->text) + 1);
    if (!joined)
        return error_no_memory();
    char *end = joined, *cursor = given->text;
    bool has_none = false;
    for (char *item = words_next_item(&cursor); item; item = words_next_item(&cursor)) {
        const char *name = words_unquote(item);
        if (!is_module_name(name))
            return error_set(RANKRUN_E_INVALID, "%s is not the name of a Python module; put commas between names",
                             text_quote(name).text);
        const keyword *word = keyword_find(special, name);
        has_none = has_none || (word && word->value);
        end = stpcpy(end == joined ? end : stpcpy(end, ","), word ? word->word : name);
    }
    if (end == joined || (has_none && strchr(joined, ',')))
        return error_set(RANKRUN_E_INVALID, "%s takes either a list of modules or none", given->setting->name);
    ((text_setting *)given->field)->value = joined;
    return RANKRUN_OK;
}

const value_type type_modules = {.read = modules_read, .print = value_print_text};

const keyword value_devices[] = {{"cpu", DEVICE_CPU}, {"cuda", DEVICE_CUDA_IN_TURN}, {NULL, 0}};

rankrun_status value_read_device(const char *text, int *device)
{
    static const setting ordinal = {.name = "the N of cuda:N", .most = CONFIG_MAX_RANKS - 1};
    if (strncasecmp(text, "cuda:", strlen("cuda:")) == 0)
        return value_read_number(text + strlen("cuda:"), &ordinal, device);
    if (isdigit((unsigned char)*text))
        return error_set(RANKRUN_E_INVALID, "unknown device %s; for a GPU, write cuda:N", text_quote(text).text);
    if (strcasecmp(text, "gpu") == 0) /* the nearest spelling would be "cpu" */
        return error_set(RANKRUN_E_INVALID, "unknown device %s; did you mean \"cuda\"?", text_quote(text).text);
    return value_read_keyword(text, "device", value_devices, device);
}

phrase device_text(int device)
{
    phrase result;
    if (device < 0)
        stpcpy(result.text, keyword_name(value_devices, device));
    else
        snprintf(result.text, sizeof result.text, "cuda:%d", device);
    return result;
}

static rankrun_status device_read(const assignment *given)
{
    return value_read_device(given->text, &((int_setting *)given->field)->value);
}

static void device_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    fputs(device_text(((const int_setting *)field)->value).text, out);
}

const value_type type_device = {.read = device_read, .print = device_print};

static rankrun_status set_read(const assignment *given)
{
    return range_set_parse(&given->config->arena, given->text, &((range_set_setting *)given->field)->set);
}

static void set_print(const setting *self, const void *field, FILE *out)
{
    (void)self;
    range_set_print(&((const range_set_setting *)field)->set, out);
}

const value_type type_range_set = {.read = set_read, .print = set_print, .empty_is_unset = true};

static bool prints_text(config_action action)
{
    return action == ACTION_HELP || action == ACTION_VERSION;
}

static rankrun_status action_read(const assignment *given)
{
    config_action *action = &given->config->action, wanted = (config_action)given->setting->constant;
    if (prints_text(*action))
        return RANKRUN_OK;
    if (*action != ACTION_RUN && *action != wanted && !prints_text(wanted))
        return error_set(
            RANKRUN_E_INVALID,
            "give only one of --check, --dry-run, --print-config, --init, --doctor, --status and --stacks");
    *action = wanted;
    return RANKRUN_OK;
}

const value_type type_action = {.read = action_read};

static rankrun_status verbosity_read(const assignment *given)
{
    given->config->verbosity = given->setting->constant;
    return RANKRUN_OK;
}

const value_type type_verbosity = {.read = verbosity_read};
