/* Prints the parts of the manual, the man page and the bash completion that come from the table of settings. */
#include "support/reference.h"

#include "base/scoped.h"
#include "config/settings.h"

static const struct {
    const char *header;
    unsigned place;
} sections[] = {{"[job]", IN_JOB}, {"[model]", IN_MODEL}, {"[rank N] and [local_rank N]", IN_RANK}};

void reference_print_flags(FILE *out)
{
    fputs("| flag | meaning |\n|---|---|\n", out);
    for (size_t i = 0; setting_at(i); i++) {
        const setting *flag = setting_at(i);
        if ((flag->places & AS_FLAG) && !(flag->places & IN_FILE) && flag->group < GROUP_TORCHRUN)
            fprintf(out, "| `%s` | %s |\n", setting_synopsis(flag).text, flag->help);
    }
}

static void key_row_print(const setting *key, FILE *out)
{
    fprintf(out, "| `%s` |", key->name);
    if (key->places & AS_FLAG)
        fprintf(out, " `%s`", setting_synopsis(key).text);
    fputs(" |", out);
    if (key->fallback)
        fprintf(out, " `%s`", key->fallback);
    fprintf(out, " | %s |\n", key->help);
}

void reference_print_keys(FILE *out)
{
    for (size_t s = 0; s < COUNT_OF(sections); s++) {
        fprintf(out, "%s### %s\n\n| key | flag | default | meaning |\n|---|---|---|---|\n", s > 0 ? "\n" : "",
                sections[s].header);
        for (size_t i = 0; setting_at(i); i++) {
            const setting *key = setting_at(i);
            bool is_listed_above = sections[s].place == IN_RANK && (key->places & IN_MODEL);
            if ((key->places & sections[s].place) && key->group != GROUP_TORCHRUN && !is_listed_above)
                key_row_print(key, out);
        }
    }
}

void reference_print_torchrun(FILE *out)
{
    fputs("| flag | `[job]` key | in rankrun |\n|---|---|---|\n", out);
    for (size_t i = 0; setting_at(i); i++) {
        const setting *flag = setting_at(i);
        if (!(flag->places & AS_TORCHRUN))
            continue;
        fprintf(out, "| `%s` |", setting_synopsis(flag).text);
        if (flag->places & IN_JOB)
            fprintf(out, " `%s`", flag->name);
        const char *verdict = flag->group == GROUP_REFUSED ? "**refused**: " : "";
        fprintf(out, " | %s%s |\n", flag->group == GROUP_IGNORED ? "no effect: " : verdict,
                setting_description(flag).text);
    }
}

static void roff_line_print(const char *text, FILE *out)
{
    for (; *text; text++) {
        if (*text == '-')
            fputc('\\', out);
        fputc(*text, out);
    }
    fputc('\n', out);
}

static void roff_entry_print(const char *term, const setting *entry, FILE *out)
{
    fputs(".TP\n.B ", out);
    roff_line_print(term, out);
    roff_line_print(setting_description(entry).text, out);
}

void reference_print_man_flags(FILE *out)
{
    setting_group titled = GROUP_COUNT;
    for (size_t i = 0; setting_at(i); i++) {
        const setting *flag = setting_at(i);
        if (!(flag->places & AS_FLAG))
            continue;
        if (flag->group != titled)
            fprintf(out, ".SS %s\n", setting_group_title(flag->group));
        titled = flag->group;
        roff_entry_print(setting_synopsis(flag).text, flag, out);
    }
}

void reference_print_man_keys(FILE *out)
{
    for (size_t i = 0; setting_at(i); i++) {
        const setting *key = setting_at(i);
        if (!(key->places & IN_FILE) || ((key->places & AS_FLAG) && !key->flag))
            continue;
        phrase term;
        snprintf(term.text, sizeof term.text, "%s%s%s%s = %s", key->places & IN_JOB ? "[job] " : "",
                 key->places & IN_MODEL ? "[model] " : "", key->places & IN_RANK ? "[rank N] " : "", key->name,
                 key->argument);
        roff_entry_print(term.text, key, out);
    }
}

/* What bash offers after a flag: its keywords, or <nothing> or <path>, which docs/rankrun.bash interprets. */
static void choices_print(const setting *flag, FILE *out)
{
    fputc('\'', out);
    if (!flag->argument)
        fputs("<nothing>", out);
    else if (flag->type == &type_path)
        fputs("<path>", out);
    const keyword *choices = flag->type == &type_device ? value_devices : flag->keywords;
    for (const keyword *each = choices; each && each->word; each++)
        fprintf(out, "%s%s", each == choices ? "" : " ", each->word);
    fputs("'\n", out);
}

void reference_print_completion(FILE *out)
{
    for (size_t i = 0; setting_at(i); i++) {
        const setting *flag = setting_at(i);
        if (!(flag->places & AS_FLAG) || flag->group == GROUP_REFUSED)
            continue;
        if (flag->letter) {
            fprintf(out, "    takes[-%c]=", flag->letter);
            choices_print(flag, out);
        }
        fprintf(out, "    takes[%s]=", setting_flag(flag).text);
        choices_print(flag, out);
    }
}
