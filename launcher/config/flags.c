/* Reads the command line, in every form that torchrun's argparse takes. */
#include <string.h>

#include "config/reader.h"
#include "config/words.h"

/* The part of the command line that is not yet read. */
typedef struct {
    char **next;
    char **end;
} arguments;

/* How messages name the flag: its long form, however it was typed. A repeatable flag also shows its value. */
static const char *origin_name(reader *self, const setting *flag, const char *value)
{
    if (flag->type->repeatable && value && *value)
        return arena_format(&self->config->arena, "%s %s", setting_flag(flag).text, value);
    return arena_format(&self->config->arena, "%s", setting_flag(flag).text);
}

/* The last --model wins, like any flag. But someone who gives two probably expects both to be loaded. */
static void replaced_model_warn(reader *self, const char *earlier)
{
    const char *later = self->config->model.value;
    if (earlier && strcmp(earlier, later) != 0)
        reader_warn(self, arena_format(&self->config->arena, "--model: a job has one model, so %s replaces %s",
                                       text_quote(later).text, text_quote(earlier).text));
}

/* `value` is what was attached to the flag, or NULL. */
static void flag_apply(reader *self, const setting *flag, const char *value, arguments *rest)
{
    if (flag->argument && !value && rest->next < rest->end && strncmp(*rest->next, "--", 2) != 0)
        value = *rest->next++;
    origin where = {.kind = ORIGIN_FLAG, .name = origin_name(self, flag, value)};
    if (!where.name) {
        reader_check(self, NO_ORIGIN, error_no_memory());
        return;
    }

    if (flag->argument && !value) {
        faults_add(self->faults, where, "a value is missing; write %s %s", where.name, flag->argument);
        self->may_lack_command = true;
    } else if (!flag->argument && value && flag->type != &type_switch) {
        faults_add(self->faults, where, "this option takes no value");
    } else if (flag->offset == offsetof(config, file) && self->config->file.value) {
        faults_add(self->faults, where, "a job has one config file; give this option once");
    } else {
        const char *earlier_model = self->config->model.value;
        reader_assign(self, reader_assignment(self, flag, value ? value : "yes", where));
        replaced_model_warn(self, earlier_model);
    }
}

/* Finds up to two flags that `name` abbreviates. Only torchrun's are candidates, so that adding a flag to rankrun
 * cannot make an abbreviation ambiguous. */
static size_t abbreviation_find(const char *name, const setting *matches[2])
{
    size_t length = strlen(name), count = 0;
    for (size_t i = 0; setting_at(i) && length > 0 && count < 2; i++) {
        const setting *each = setting_at(i);
        phrase start;
        snprintf(start.text, sizeof start.text, "%.*s", (int)length, each->name);
        if ((each->places & AS_TORCHRUN) && words_match(name, start.text))
            matches[count++] = each;
    }
    return count;
}

static const setting *nearest_flag(const char *name)
{
    const setting *nearest = setting_find(name, IN_FILE);
    if (nearest) /* it is a key of the file, whose flag has another name or does not exist */
        return nearest->places & AS_FLAG ? nearest : NULL;
    spelling search = {.word = name};
    for (size_t i = 0; setting_at(i); i++) {
        const setting *each = setting_at(i);
        const char *own = each->flag ? each->flag : each->name;
        if (each->places & AS_FLAG)
            spelling_offer(&search, own);
        if ((each->places & AS_FLAG) && search.best == own)
            nearest = each;
    }
    return nearest;
}

/* The word up to its "=", with "_" for "-" after the leading dashes, as the table has names. */
static phrase word_name(const char *word)
{
    phrase name;
    word += word[1] == '-' ? 2 : 1;
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(word, "="), word);
    for (char *mark = strchr(name.text, '-'); mark; mark = strchr(mark, '-'))
        *mark = '_';
    return name;
}

/* Advice for an unknown option that resembles no flag. It may be something that only the config file has. */
static phrase unknown_advice(const char *name)
{
    phrase advice = {"; see rankrun --help. The program's own options go after its name"};
    const setting *key = setting_find(name, IN_FILE);
    if (key && key->type == &type_patterns)
        snprintf(advice.text, sizeof advice.text, "; write --policy %s, or --policy 'PATTERN=%s'", key->name,
                 key->name);
    else if (key)
        snprintf(advice.text, sizeof advice.text, "; %s is a key of the config file, under %s", key->name,
                 setting_section(key));
    else if (words_match(name, "env"))
        advice = (phrase){"; the ranks inherit rankrun's variables, and a config file has [env]"};
    return advice;
}

/* Also skips the word that was probably the option's value, so that the options after it are checked too. */
static void unknown_report(reader *self, const char *typed, const setting *meant, bool has_value, arguments *rest)
{
    phrase flag = meant ? setting_flag(meant) : (phrase){""};
    faults_add(self->faults, NO_ORIGIN, "unknown option %s%s", text_quote(typed).text,
               meant ? faults_suggestion(&(spelling){.best = flag.text}).text
                     : unknown_advice(word_name(typed).text).text);
    if (meant && meant->argument && !has_value && rest->next < rest->end && **rest->next != '-')
        rest->next++;
    self->may_lack_command = true;
}

static void long_flag_read(reader *self, const char *word, arguments *rest)
{
    const char *equals = strchr(word, '=');
    phrase name = word_name(word);
    const setting *matches[2] = {setting_find(name.text, AS_FLAG)};
    size_t count = matches[0] ? 1 : abbreviation_find(name.text, matches);
    if (count == 1) {
        flag_apply(self, matches[0], equals ? equals + 1 : NULL, rest);
    } else if (count == 2) {
        faults_add(self->faults, NO_ORIGIN, "the option %s could be %s or %s; write it out", text_quote(word).text,
                   setting_flag(matches[0]).text, setting_flag(matches[1]).text);
        self->may_lack_command = true;
    } else {
        unknown_report(self, word, nearest_flag(name.text), equals != NULL, rest);
    }
}

static const setting *letter_find(char letter)
{
    for (size_t i = 0; setting_at(i); i++) {
        if (setting_at(i)->letter == letter)
            return setting_at(i);
    }
    return NULL;
}

/* "-v", "-vq", "-n 4", "-n4" and "-n=4" */
static void short_flags_read(reader *self, const char *word, arguments *rest)
{
    /* With one dash too few, "-config" would otherwise be -c with the value "onfig". */
    phrase name = word_name(word);
    const setting *meant = strcmp(name.text, "np") == 0 ? letter_find('n') : setting_find(name.text, AS_FLAG);
    if (meant) {
        unknown_report(self, word, meant, strchr(word, '=') != NULL, rest);
        return;
    }
    for (const char *letter = word + 1; *letter; letter++) {
        const setting *flag = letter_find(*letter);
        if (!flag) {
            unknown_report(self, word, word[2] ? nearest_flag(name.text) : NULL, true, rest);
            return;
        }
        if (flag->argument) {
            flag_apply(self, flag, letter[1] ? letter + (letter[1] == '=' ? 2 : 1) : NULL, rest);
            return;
        }
        flag_apply(self, flag, NULL, rest);
    }
}

static rankrun_status command_keep(config *result, arguments words)
{
    size_t count = (size_t)(words.end - words.next);
    if (**words.next == '\0')
        return error_set(RANKRUN_E_INVALID, "the program's name is empty");
    char **argv = arena_allocate(&result->arena, (count + 1) * sizeof *argv);
    if (!argv)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        argv[i] = arena_copy(&result->arena, words.next[i], strlen(words.next[i]));
        if (!argv[i])
            return error_no_memory();
    }
    result->command = (command_setting){{.kind = ORIGIN_FLAG, .name = "PROGRAM"}, argv, count};
    return RANKRUN_OK;
}

static void pid_read(reader *self, const char *word)
{
    char *end;
    long pid = strtol(word, &end, 10);
    if (*end != '\0' || pid <= 0 || pid > INT_MAX)
        faults_add(self->faults, NO_ORIGIN,
                   "%s is not a pid; --status and --stacks take that of a running launcher, or nothing",
                   text_quote(word).text);
    else if (self->config->asked_pid != 0)
        faults_add(self->faults, NO_ORIGIN, "--status and --stacks take one pid");
    else
        self->config->asked_pid = (int)pid;
}

static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] != '\0';
}

void flags_read(reader *self, int argc, char **argv)
{
    arguments rest = {argv + (argc > 0), argv + argc};
    while (rest.next < rest.end && (is_flag(*rest.next) || action_asks_job(self->config->action))) {
        const char *word = *rest.next++;
        if (strcmp(word, "--") == 0 && !action_asks_job(self->config->action))
            break;
        if (!is_flag(word))
            pid_read(self, word);
        else if (word[1] == '-')
            long_flag_read(self, word, &rest);
        else
            short_flags_read(self, word, &rest);
    }
    if (rest.next < rest.end && !reader_check(self, NO_ORIGIN, command_keep(self->config, rest)))
        self->may_lack_command = true;
}
