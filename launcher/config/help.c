/* Prints --help and --init from the table of settings. */
#include <string.h>

#include "config/settings.h"

enum {
    LINE_COLUMNS = 100,
    DESCRIPTION_COLUMN = 32
};

/* Starts at DESCRIPTION_COLUMN, on the next line if `column` is past it. */
static void description_print(const char *text, int column, FILE *out)
{
    size_t room = LINE_COLUMNS - DESCRIPTION_COLUMN;
    if (column + 2 > DESCRIPTION_COLUMN) {
        fputc('\n', out);
        column = 0;
    }
    for (; *text; column = 0) {
        const char *space = strlen(text) > room ? memrchr(text, ' ', room + 1) : NULL;
        size_t length = space ? (size_t)(space - text) : strlen(text);
        fprintf(out, "%*s%.*s\n", DESCRIPTION_COLUMN - column, "", (int)length, text);
        text += space ? length + 1 : length;
    }
}

/* The table has the settings of one group together. */
static void flags_print(FILE *out)
{
    setting_group titled = GROUP_COUNT;
    for (size_t i = 0; setting_at(i); i++) {
        const setting *flag = setting_at(i);
        if (!(flag->places & AS_FLAG) || flag->group == GROUP_REFUSED)
            continue;
        if (flag->group != titled)
            fprintf(out, "\n%s:\n", setting_group_title(flag->group));
        titled = flag->group;
        int column = fprintf(out, "  %s", setting_synopsis(flag).text);
        description_print(setting_description(flag).text, column, out);
    }
}

void config_print_help(FILE *out)
{
    fputs("Usage: rankrun [options] PROGRAM [ARG...]\n"
          "       rankrun [options] -c job.ini\n"
          "       rankrun --status|--stacks [PID] [--json]\n"
          "\n"
          "Starts the ranks of a training job, loads the model once, and hands it to each rank under a policy.\n"
          "Everything from PROGRAM on is the program's. One that ends in .py runs under Python.\n",
          out);
    flags_print(out);
    fputs("\n"
          "Examples:\n"
          "  rankrun -n 4 --model model.safetensors --policy clone ./train\n"
          "  rankrun -n 4 --model hf:openai-community/gpt2 --policy readonly --policy 'h.11.*=clone' tune.py\n"
          "\n"
          "Flags beat torchrun's PET_* variables, which beat the file. For more, see \"man rankrun\".\n",
          out);
}

/* A key with a default is printed with it. Any other is commented out, with an example. */
static void starter_keys_print(setting_group group, FILE *out)
{
    for (size_t i = 0; setting_at(i); i++) {
        const setting *key = setting_at(i);
        const char *value = key->fallback ? key->fallback : key->example;
        if (key->group != group || !(key->places & IN_FILE))
            continue;
        fprintf(out, "\n; %s\n%s%s = %s\n", key->help, key->fallback ? "" : ";", key->name, value ? value : "yes");
    }
}

void config_print_starter(FILE *out)
{
    fputs("; A rankrun job. Run it with \"rankrun -c job.ini\", or add --dry-run to see the plan.\n"
          "; To use a setting that is commented out, take away its \";\". Paths start from this file's folder.\n"
          "\n[job]\n",
          out);
    starter_keys_print(GROUP_JOB, out);
    fputs("\n[model]\n", out);
    starter_keys_print(GROUP_MODEL, out);
    fputs("\n[env]\n"
          "\n; variables for every rank\n"
          ";NCCL_DEBUG = WARN\n"
          "\n; Settings for some ranks: 0, 1-3, 0,2 or 2-. [local_rank 0] is that rank on every node.\n"
          ";[rank 0]\n"
          "\n; policy, cow, clone, readonly and shared, as in [model]\n"
          ";policy = shared\n",
          out);
    starter_keys_print(GROUP_RANK, out);
    fputs("\n; a variable for these ranks\n"
          ";env.OMP_NUM_THREADS = 4\n",
          out);
}
