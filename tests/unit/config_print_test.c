/* Under seeded random input, --print-config reads back the same, and no file upsets the parser. */
#include <string.h>

#include "config_support.h"

enum {
    SEEDS = 4,
    ROUNDS = 100
};

static uint64_t state;

#define PICK(...) pick((const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

static size_t below(size_t bound)
{
    return (size_t)(test_random(&state) % bound);
}

static const char *pick(const char *const *choices, size_t count)
{
    return choices[below(count)];
}

/* Made of what the syntax gives a meaning to. */
static const char *awkward_text(void)
{
    const char *text = "";
    for (size_t left = 1 + below(5); left > 0; left--)
        text = test_format("%s%s", text,
                           PICK("a", "B", " ", "\t", "\n", "\r", ";", "#", "\"", "'", "\\", "$", ",", "=", ":", "[",
                                "]", "*", "~/", "\u00a0", "\u201c", "\u201d", "é", "\xff", "\x01", "\\x41"));
    return text;
}

static const char *any_policy(void)
{
    return PICK("cow", "clone", "readonly", "shared");
}

static const char *any_ranks(void)
{
    return PICK("0", "1", "0-1", "1-", "0,2", "3");
}

static const char *any_pattern(void)
{
    return PICK("a.*", "*.w", "b.w", "[a,c].b", "*");
}

static const char *any_rules(void)
{
    const char *text = below(2) ? test_format("policy = %s\n", any_policy()) : "";
    for (size_t left = below(3); left > 0; left--)
        text = test_format("%s%s = %s\n", text, any_policy(), any_pattern());
    return text;
}

/* Moves the latest config aside, and reads what it prints, from another folder. */
static config read_back(void)
{
    const char *text = printed();
    config first = settings;
    settings = (config){0};
    write_anew("elsewhere/job.ini", text);
    rankrun_status status = read_with(WORDS("--check", "-c", "elsewhere/job.ini"), WORDS("HOME=/home/other"));
    ck_assert_msg(status == RANKRUN_OK, "%s%s", all_faults(), text);
    ck_assert_str_eq(printed(), text);
    return first;
}

TEST_EACH(every_rank_and_tensor_keeps_its_policy, SEEDS)
{
    static const char *const tensors[] = {"a.w", "a.b", "b.w", "c.b", "d"};
    state = (uint64_t)_i + 1;
    for (int round = 0; round < ROUNDS; round++) {
        const char *text = test_format("[model]\n%s", any_rules());
        for (size_t left = below(4); left > 0; left--)
            text = test_format("%s[%s %s]\n%s", text, PICK("rank", "local_rank"), any_ranks(), any_rules());
        write_anew("job.ini", text);
        const char *flags[8] = {"--check", "--config=job.ini"};
        for (size_t i = 2, end = 2 + below(5); i < end; i++)
            flags[i] = test_format("--policy=%s%s%s", below(2) ? test_format("%s:", any_ranks()) : "",
                                   below(2) ? test_format("%s=", any_pattern()) : "", any_policy());
        read_sound(flags, NULL);
        config first = read_back();
        bool is_same = true;
        for (int rank = 0; rank < 6; rank++) {
            for (size_t i = 0; i < COUNT_OF(tensors); i++)
                is_same &=
                    policy_of(&first, rank, rank % 3, tensors[i]) == policy_of(&settings, rank, rank % 3, tensors[i]);
        }
        ck_assert_msg(is_same, "%s\nbecame\n%s", text, printed());
        config_free(&first);
    }
}

TEST_EACH(any_text_reads_back_byte_for_byte, SEEDS)
{
    state = (uint64_t)_i + 1;
    for (int round = 0; round < ROUNDS; round++) {
        read_sound(WORDS(test_format("--role=%s", awkward_text()), test_format("--model=/%s", awkward_text()),
                         test_format("--policy=x%sx=clone", awkward_text()),
                         test_format("--tie=x%s=%sx", PICK(" ;", "'", "\n"), awkward_text()), awkward_text(),
                         below(2) ? awkward_text() : NULL, below(2) ? awkward_text() : ""),
                   NULL);
        const char *command = command_words();
        config first = read_back();
        ck_assert_str_eq(command_words(), command);
        ck_assert_str_eq(settings.role.value, first.role.value);
        ck_assert_str_eq(settings.model.value, first.model.value);
        ck_assert_str_eq(settings.rules[1].pattern, first.rules[0].pattern);
        ck_assert_str_eq(settings.ties[0].name, first.ties[0].name);
        ck_assert_str_eq(settings.ties[0].target, first.ties[0].target);
        config_free(&first);
    }
}

TEST(every_kind_of_setting_is_printed)
{
    static const char text[] =
        "[job]\ncommand = a 'b c'\nranks = auto\nstart_method = fork\npreload = none\nmax_restarts = 2\n"
        "grace = 1500ms\ntimeout = 90m\nstall_timeout = 10m\non_stall = fail\nkeep_dir = /state\nkeep_every = 5\n"
        "output = raw\nlog_dir = /logs\nstdin = none\nbind = numa\nmodule = yes\n"
        "nnodes = 2\nnode_rank = 0\nmaster_port = 0\nstandalone = no\nrdzv_endpoint = [::1]:5\n"
        "signals_to_handle = SIGTERM,SIGUSR1\ntee = 0:1,1:2\nlocal_ranks_filter = 0-1\n"
        "\n[model]\npath = hf:a/b\ndevice = cuda:1\ntie = a = b\npolicy = shared\n"
        "\n[env]\nA = ''\nB = '{\"a\": 1}'\n"
        "\n[local_rank 1-]\ndevice = cuda\ncpus = 0-3,8\nnuma_node = 1\nenv.A = 1\n"
        "\n[rank 2]\nenv.A = 2\n";
    read_sound_file(text);
    ck_assert_str_eq(printed(), text);
}

TEST(relative_paths_still_name_the_same_files_from_another_folder)
{
    char folder[PATH_MAX];
    ck_assert_ptr_nonnull(getcwd(folder, sizeof folder));
    read_sound(WORDS("--model", "m", "--log-dir", "hf:logs", "p"), NULL);
    config first = read_back();
    config_free(&first);
    ck_assert_str_eq(settings.model.value, test_format("%s/m", folder));
    ck_assert_str_eq(settings.log_dir.value, test_format("%s/hf:logs", folder));
}

TEST_EACH(a_random_file_is_refused_or_reads_back, SEEDS)
{
    state = (uint64_t)_i + 1;
    int sound = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const char *start = PICK("[job]\ncommand =", "[job]\nlog_dir =", "[job]\npreload =", "[job]\nrdzv_endpoint =",
                                 "[model]\nclone =", "[model]\ntie = a =", "[env]\nA =", "[env]\n", "[rank 0", "");
        if (read_file(test_format("%s%s%s", start, awkward_text(), awkward_text())) != RANKRUN_OK) {
            assert_contains(all_faults(), "job.ini:");
            continue;
        }
        config first = read_back();
        config_free(&first);
        sound++;
    }
    ck_assert(sound > 0 && sound < ROUNDS);
}
