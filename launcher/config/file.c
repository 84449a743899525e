/* Reads the config file: gives its sections and keys their meaning. */
#include <ctype.h>
#include <search.h>
#include <string.h>

#include "config/environment.h"
#include "config/ini_lines.h"
#include "config/ini_text.h"
#include "config/reader.h"
#include "config/words.h"
#include "launcher_api/base.h"

typedef struct {
    const char *name;
    unsigned place; /* the IN_* bit of the settings that it takes; 0 for [env] */
    bool local;
} section;

static const section sections[] = {
    {"job", IN_JOB, false},         {"model", IN_MODEL, false}, {"env", 0, false},
    {"rank", IN_RANK, false},       {"ranks", IN_RANK, false},  {"local_rank", IN_RANK, true},
    {"local_ranks", IN_RANK, true},
};

/* Where a key was first given, for detecting a repeat. */
typedef struct {
    int scope; /* the header's line for a rank section, else minus the section's `place` */
    const char *key;
    int line;
} key_use;

typedef struct {
    reader *reader;
    const char *folder;
    const section *section; /* NULL before the first, and in an unknown one */
    bool has_header;
    bool has_command;
    bool discards_keys; /* the header is invalid, so its keys are checked but not kept */
    rank_selector ranks;
    void *uses; /* a tsearch() tree of key_use */
} file_reader;

/* Cuts "local rank: 1-3" into "local_rank" and "1-3". */
static char *header_split(char *header, phrase *word)
{
    size_t length = 0;
    while (length + 1 < sizeof word->text && (isalpha((unsigned char)*header) || *header == '_' || *header == '-')) {
        word->text[length++] = *header++;
        size_t blank_bytes = words_blank_bytes(header);
        if (blank_bytes && length == strlen("local") && strncasecmp(word->text, "local", length) == 0) {
            header += blank_bytes - 1;
            *header = '_';
        }
    }
    if (length > 0 && word->text[length - 1] == '_')
        length--;
    word->text[length] = '\0';
    header = words_trim(header);
    return words_trim(*header == '.' || *header == ':' ? header + 1 : header);
}

static const section *section_find(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(sections) && word; i++) {
        if (words_match(word, sections[i].name))
            return &sections[i];
    }
    return NULL;
}

static rankrun_status section_unknown(file_reader *self, const char *typed, const char *word)
{
    spelling search = {.word = word};
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        spelling_offer(&search, sections[i].name);
    self->section = section_find(search.best);
    return error_set(RANKRUN_E_INVALID, "unknown section %s%s", typed,
                     search.best ? faults_suggestion(&search).text
                                 : "; use [job], [model], [env], [rank N] or [local_rank N]");
}

static rankrun_status section_open(file_reader *self, const ini_entry *entry)
{
    phrase typed = text_quote(entry->name), word;
    const char *numbers = header_split(entry->name, &word);
    self->section = section_find(word.text);
    if (!self->section || (self->section->place != IN_RANK && *numbers))
        return section_unknown(self, typed.text, word.text);
    if (self->section->place != IN_RANK)
        return RANKRUN_OK;
    if (*numbers == '\0')
        return error_set(RANKRUN_E_INVALID, "this section names no ranks; write [%s 0], or 1-3, 0,2 or 2- for the 0",
                         self->section->name);
    self->ranks = (rank_selector){.origin = entry->origin, .local = self->section->local};
    return value_read_selector(self->reader->config, numbers, &self->ranks);
}

static void header_take(file_reader *self, const ini_entry *entry)
{
    self->has_header = true;
    self->section = NULL;
    self->ranks = (rank_selector){0};
    bool is_valid = entry->name && reader_check(self->reader, entry->origin, section_open(self, entry));
    /* A misspelt [job] or [model] is taken for what it was meant to be, but which ranks were meant is unknown. */
    self->discards_keys = !is_valid && self->section && self->section->place == IN_RANK;
    if (self->discards_keys)
        self->ranks.origin = entry->origin;
}

static int key_use_compare(const void *left, const void *right)
{
    const key_use *a = left, *b = right;
    return a->scope != b->scope ? a->scope - b->scope : strcmp(a->key, b->key);
}

/* Fails if the key is a repeat. All [job] sections count as one, as do all [model] and all [env] sections. Each rank
 * section counts apart, since a later one may override an earlier. */
static rankrun_status key_record_use(file_reader *self, const char *key, origin where)
{
    key_use *use = arena_allocate(&self->reader->config->arena, sizeof *use);
    if (!use)
        return error_no_memory();
    *use = (key_use){self->ranks.origin.line ? self->ranks.origin.line : -(int)self->section->place, key, where.line};
    key_use *const *first = tsearch(use, &self->uses, key_use_compare);
    if (!first)
        return error_no_memory();
    if (*first != use)
        return error_set(RANKRUN_E_INVALID, "%s is given twice in this section, first on line %d; keep one",
                         text_quote(key).text, (*first)->line);
    return RANKRUN_OK;
}

/* The key that sets what this flag does: "path" for "model", "ranks" for "nproc_per_node". */
static const setting *key_of_flag(const char *name)
{
    const setting *flag = setting_find(name, AS_FLAG);
    for (size_t i = 0; flag && flag->offset && setting_at(i); i++) {
        if (setting_at(i)->offset == flag->offset && (setting_at(i)->places & IN_FILE))
            return setting_at(i);
    }
    return NULL;
}

static bool looks_like_variable(const char *key)
{
    return key[environment_name_bytes(key)] == '\0' || strncasecmp(key, "env.", strlen("env.")) == 0;
}

static rankrun_status key_unknown(const file_reader *self, const ini_entry *entry)
{
    phrase key = text_quote(entry->name);
    unsigned place = self->section->place;
    const setting *other = setting_find(entry->name, IN_FILE);
    if (other)
        return error_set(RANKRUN_E_INVALID, "the key %s belongs under %s", key.text, setting_section(other));
    other = key_of_flag(entry->name);
    if (other)
        return error_set(RANKRUN_E_INVALID, "unknown key %s; did you mean \"%s\" under %s?", key.text, other->name,
                         setting_section(other));
    spelling search = {.word = entry->name};
    /* Searching for every key of a huge, wrong file would be slow. */
    bool will_be_shown = self->reader->faults->count < FAULTS_KEPT;
    for (size_t i = 0; setting_at(i) && will_be_shown; i++) {
        if (setting_at(i)->places & place)
            spelling_offer(&search, setting_at(i)->name);
    }
    const char *advice = "; rankrun --init lists the keys";
    if (entry->indented)
        advice = "; if this indented line continues a value, end the line before with \\";
    else if (looks_like_variable(entry->name))
        advice = place == IN_RANK ? "; to set a variable, put \"env.\" before its name"
                                  : "; variables for every rank go under [env]";
    return error_set(RANKRUN_E_INVALID, "unknown key %s in [%s]%s", key.text, self->section->name,
                     search.best ? faults_suggestion(&search).text : advice);
}

static assignment entry_assignment(file_reader *self, const setting *key, const ini_entry *entry)
{
    bool keeps_quotes = key && key->type->keeps_quotes;
    const char *text = keeps_quotes ? entry->value : words_unquote(entry->value);
    assignment given = reader_assignment(self->reader, key, text, entry->origin);
    given.ranks = self->ranks;
    given.folder = self->folder;
    return given;
}

static rankrun_status variable_take(file_reader *self, const ini_entry *entry, const char *name)
{
    rankrun_status status = key_record_use(self, entry->name, entry->origin);
    if (status != RANKRUN_OK)
        return status;
    assignment given = entry_assignment(self, NULL, entry);
    return given.text ? value_read_variable(&given, name) : error_no_memory();
}

static rankrun_status key_take(file_reader *self, const ini_entry *entry)
{
    unsigned place = self->section->place;
    if (place == 0)
        return variable_take(self, entry, entry->name);
    if (place == IN_RANK && strncasecmp(entry->name, "env.", strlen("env.")) == 0) {
        for (size_t i = 0; i < strlen("env"); i++)
            entry->name[i] = (char)tolower((unsigned char)entry->name[i]);
        return variable_take(self, entry, entry->name + strlen("env."));
    }
    const setting *key = setting_find(entry->name, place);
    if (!key)
        return key_unknown(self, entry);
    rankrun_status status = key->type->repeatable ? RANKRUN_OK : key_record_use(self, key->name, entry->origin);
    if (status == RANKRUN_OK)
        reader_assign(self->reader, entry_assignment(self, key, entry));
    self->has_command |= key->offset == offsetof(config, command);
    return status;
}

static void entry_take(void *context, const ini_entry *entry)
{
    file_reader *self = context;
    if (!entry->value) {
        header_take(self, entry);
    } else if (self->section) {
        config *result = self->reader->config;
        size_t rule_count = result->rule_count, rank_setting_count = result->rank_setting_count;
        reader_check(self->reader, entry->origin, key_take(self, entry));
        if (self->discards_keys) {
            result->rule_count = rule_count;
            result->rank_setting_count = rank_setting_count;
        }
    } else if (!self->has_header) {
        const setting *key = setting_find(entry->name, IN_FILE);
        faults_add(self->reader->faults, entry->origin, "the key %s comes before any section; put %s above it",
                   text_quote(entry->name).text, key ? setting_section(key) : "one such as [job]");
    }
}

/* The length of the folder in the config's path. It is 0 for a pipe, whose paths start from the caller's directory. */
static size_t folder_bytes(const char *path)
{
    static const char *const streams[] = {"/dev/stdin", "/dev/fd/", "/proc/self/fd/"};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        if (strncmp(path, streams[i], strlen(streams[i])) == 0)
            return 0;
    }
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* These switches describe the file's `command`, so they do not apply to a PROGRAM that overrides it. */
static void file_switches_clear(config *result)
{
    bool_setting *switches[] = {&result->module, &result->no_python, &result->run_path};
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        if (switches[i]->origin.kind == ORIGIN_FILE)
            *switches[i] = (bool_setting){0};
    }
}

static void free_nothing(void *node)
{
    (void)node;
}

void file_read(reader *self, const char *path)
{
    size_t faults_before = self->faults->count;
    file_reader file = {.reader = self, .folder = arena_copy(&self->config->arena, path, folder_bytes(path))};
    char *text = NULL;
    rankrun_status status = file.folder ? ini_text_load(&self->config->arena, path, &text) : error_no_memory();
    if (status == RANKRUN_OK)
        ini_lines_parse(text, path, self->faults, entry_take, &file);
    reader_check(self, NO_ORIGIN, status);
    tdestroy(file.uses, free_nothing);
    if (file.has_command && self->config->command.origin.kind == ORIGIN_FLAG)
        file_switches_clear(self->config);
    self->may_lack_command |= self->faults->count > faults_before;
}
