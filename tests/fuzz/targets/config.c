/* Fuzzes the settings. The parts of an input: an INI file, the command line with a word on each line, and the
 * environment likewise. What --print-config prints for them must read back the same, and give the same plan. */
#include <glob.h>
#include <string.h>

#include "base/io.h"
#include "base/scoped.h"
#include "config/settings.h"
#include "fuzz/world.h"
#include "layout/print.h"

enum {
    MOST_LINES = 32,
    CONFIG_FD = 100
};

#define CONFIG_FLAG "--config=" FUZZ_FOLDER "100"

static void add_shipped_configs(void)
{
    glob_t files;
    fuzz_require(glob(SOURCE_DIR "/configs/*.ini", 0, NULL, &files) == 0, "configs/ is missing");
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char text[4096];
        fuzz_require(io_read_text(files.gl_pathv[i], text, sizeof text) > 0, files.gl_pathv[i]);
        fuzz_add_seed(fuzz_text(text));
    }
    globfree(&files);
}

static void add_line_start(const char *name, const char *after)
{
    char word[sizeof(phrase) + 8];
    snprintf(word, sizeof word, "\n%s%s", name, after);
    fuzz_add_word(fuzz_text(word));
}

static void add_setting_words(const setting *each)
{
    if (each->places & IN_FILE)
        add_line_start(each->name, " = ");
    if (each->places & AS_FLAG)
        add_line_start(setting_flag(each).text, "\n");
    if (each->places & AS_TORCHRUN)
        add_line_start(setting_variable(each).text, "=");
    for (const keyword *word = each->keywords; word && word->word; word++)
        fuzz_add_word(fuzz_text(word->word));
}

/* Words that are too long for a message, which must not cut them inside a character. */
static void add_long_words(void)
{
    char word[400] = "", seed[4096];
    for (char *end = word; end < word + 390;)
        end = stpcpy(end, "重");
    snprintf(seed, sizeof seed, FUZZ_BREAK "--nnodes=1:1\n--tie=%s=a\n--role=%s\n--rdzv-id=%.240s\n%s\n%s\n%s\n%s",
             word, word, word, word, word, word, word);
    fuzz_add_seed(fuzz_text(seed));
    snprintf(seed, sizeof seed, FUZZ_BREAK "--model=%s\n--policy=[%sh]*=cow\n--master-addr=%.240s\np", word, word,
             word);
    fuzz_add_seed(fuzz_text(seed));
}

void fuzz_prime(void)
{
    static const char utf16[] = "\xff\xfe[\0j\0o\0b\0]\0\n\0c\0o\0m\0m\0a\0n\0d\0=\0\x3d\xd8\x00\xde";
    add_shipped_configs();
    add_long_words();
    fuzz_add_seed((fuzz_bytes){utf16, sizeof utf16 - 1});
    fuzz_add_seed(fuzz_text("[job]\r\ncommand = ~/a.py \"b c\" \\\n $'\\x01' ${local_rank}\nranks: 3\ngrace = 1m 2.5s\n"
                            "preload = auto, a.b\nbind = numa\n[model]\npath = hf:a/b\ntie = a = 'b' # c\n"
                            "clone = \"head.*\", *.[a-z]eight\n[env]\nA = \u201cb\u201d\n"
                            "[local rank.0,2-]\ncpus = 0-1\nnuma_node = 0\ndevice = cuda:1\nenv.B = 1\n"));
    fuzz_add_seed(fuzz_text("[rank 1]\ncow = head.*" FUZZ_BREAK "-vn2\n--model\nm\n--policy=0:*.weight=shared\n"
                            "--policy\nclone\n--tie=a=b\n--log-dir=~/l\n--timeout=2h\n--\nprogram\n-x"));
    fuzz_add_seed(fuzz_text(FUZZ_BREAK "--nproc_per=2\n--rdzv-endpoint=[::1]:5\n--tee=0:1,1:2\n--local-ranks-filter=0\n"
                                       "--signals-to-handle=TERM,SIGUSR1\n-m\ntrain" FUZZ_BREAK
                                       "HOME=/h\nPET_NNODES=2:2\nPET_NODE_RANK=1\nPET_ROLE=r"));
    fuzz_add_seed(fuzz_text("[job]\ncommand = 'a b'\nmodule = yes\nrole = $'\\n'" FUZZ_BREAK "--dry-run\n--json"));
    for (size_t i = 0; setting_at(i); i++)
        add_setting_words(setting_at(i));
    fuzz_add_words("[job]\n [model]\n [env]\n [rank [local_rank env. \\\n $' \\x ~/ hf: cuda: ${local_rank} .py 4096 "
                   "2147483647 --nnodes=1:2\n \u00a0 \ufeff \u201c \u201d \u2018 \u2019 \xc2\x85");
}

/* What is printed for the job, for free(). */
static char *printed(const setup *job, bool as_plan)
{
    char *text = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    fuzz_require(out, "out of memory");
    if (as_plan)
        layout_print(&job->layout, out);
    else
        fuzz_require_ok(config_print(&job->settings, out));
    fuzz_require(fclose(out) == 0, "out of memory");
    fuzz_require_text(text);
    return text;
}

static void require_same_print(const setup *first, const setup *second, bool as_plan)
{
    scoped_free char *before = printed(first, as_plan);
    scoped_free char *after = printed(second, as_plan);
    /* A plan's heading has the model's path, which is now absolute. */
    const char *start = as_plan ? "\nranks " : "";
    fuzz_require(strcmp(strstr(before, start), strstr(after, start)) == 0, after);
}

/* Those variables would beat the printed file, even where a flag had beaten them. */
static void drop_setting_variables(char **envp)
{
    char **kept = envp;
    for (; *envp; envp++) {
        if (strstr(*envp, "PET_") != *envp && strstr(*envp, "TORCH_ELASTIC_") != *envp)
            *kept++ = *envp;
    }
    *kept = NULL;
}

static void require_read_back(const setup *first, bool was_planned, char **envp)
{
    drop_setting_variables(envp);
    scoped_free char *text = printed(first, false);
    scoped_fd fd = fuzz_create_file(CONFIG_FD, fuzz_text(text));
    scoped(setup_free) setup second;
    bool is_planned;
    fuzz_require(world_prepare(&second, 3, (char *[]){"rankrun", "--check", CONFIG_FLAG}, envp, &is_planned),
                 rankrun_last_error());
    require_same_print(first, &second, false);
    if (was_planned) {
        fuzz_require(is_planned, rankrun_last_error());
        require_same_print(first, &second, true);
    }
}

bool fuzz_try(fuzz_bytes input)
{
    /* The first --config is the only one that is opened, so no input can name another file. */
    char *argv[MOST_LINES + 2] = {"rankrun", CONFIG_FLAG}, *envp[MOST_LINES + 1] = {0};
    int fd = fuzz_create_file(CONFIG_FD, fuzz_take_part(&input));
    scoped_free char *words = fuzz_copy(fuzz_take_part(&input));
    scoped_free char *variables = fuzz_copy(fuzz_take_part(&input));
    int argc = 2 + (int)fuzz_split_lines(words, argv + 2, MOST_LINES);
    if (fuzz_split_lines(variables, envp, MOST_LINES) == 0)
        envp[0] = "HOME=/home/me";

    scoped(setup_free) setup job;
    bool is_planned, is_sound = world_prepare(&job, argc, argv, envp, &is_planned);
    close(fd);
    if (is_sound && job.settings.action < ACTION_INIT)
        require_read_back(&job, is_planned, envp);
    return is_planned;
}
