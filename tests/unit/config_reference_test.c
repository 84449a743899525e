/* The help, the manual, the man page and the completion agree with the table of settings, and no name goes away. */
#include <string.h>

#include "config/settings.h"
#include "config_support.h"
#include "support/reference.h"

static const struct {
    const char *path;
    const char *name;
    const char *margin; /* Markdown wants a blank line around a table */
    void (*print)(FILE *out);
} parts[] = {
    {"docs/configuration.md", "keys", "\n", reference_print_keys},
    {"docs/configuration.md", "flags", "\n", reference_print_flags},
    {"docs/torchrun.md", "torchrun", "\n", reference_print_torchrun},
    {"docs/rankrun.1", "man-flags", "", reference_print_man_flags},
    {"docs/rankrun.1", "man-keys", "", reference_print_man_keys},
    {"docs/rankrun.bash", "completion", "", reference_print_completion},
};

TEST_EACH(the_reference_is_in_step_with_the_table, COUNT_OF(parts))
{
    const char *path = test_format("%s/%s", SOURCE_DIR, parts[_i].path);
    const char *text = test_read_file(path);
    const char *begin = strstr(text, test_format("BEGIN GENERATED %s", parts[_i].name));
    ck_assert_ptr_nonnull(begin);
    const char *end = strstr(begin, "END GENERATED");
    ck_assert_ptr_nonnull(end);
    while (end[-1] != '\n')
        end--;
    int kept_bytes = (int)(begin - text) + (int)strcspn(begin, "\n") + 1;
    const char *wanted = test_format("%.*s%s%s%s%s", kept_bytes, text, parts[_i].margin, output_of(parts[_i].print),
                                     parts[_i].margin, end);
    if (getenv("UPDATE_REFERENCE"))
        test_write_file(path, wanted);
    else
        ck_assert_msg(strcmp(text, wanted) == 0, "%s is out of step; run this test with UPDATE_REFERENCE=1", path);
}

TEST(the_help_has_every_flag_that_works_in_lines_that_fit)
{
    const char *help = output_of(config_print_help);
    for (size_t i = 0; setting_at(i); i++) {
        if ((setting_at(i)->places & AS_FLAG) && setting_at(i)->group != GROUP_REFUSED)
            assert_contains(help, setting_flag(setting_at(i)).text);
    }
    for (const char *line = help; *line; line += strcspn(line, "\n") + 1)
        ck_assert_uint_le(strcspn(line, "\n"), 100);
}

TEST(the_starter_config_has_the_defaults)
{
    read_sound(WORDS("--check"), NULL);
    const char *defaults = printed();
    read_sound_file(output_of(config_print_starter));
    ck_assert_str_eq(printed(), defaults);
}

TEST(every_example_in_the_starter_config_is_sound)
{
    char *text = test_format("%s", output_of(config_print_starter));
    for (char *mark = strstr(text, "\n;"); mark; mark = strstr(mark + 1, "\n;")) {
        /* It contradicts `module`. */
        if (mark[2] != ' ' && strncmp(mark + 2, "no_python", strlen("no_python")) != 0)
            mark[1] = ' ';
    }
    read_sound_file(text);
    ck_assert_str_eq(command_words(), "<./train><--steps><100>");
    ck_assert_uint_eq(settings.rank_setting_count, 4);
}

TEST(the_manuals_example_is_sound)
{
    char *example = strstr(test_read_file(SOURCE_DIR "/docs/configuration.md"), "```ini\n");
    ck_assert_ptr_nonnull(example);
    example += strlen("```ini\n");
    read_sound_file(test_format("%.*s", (int)strcspn(example, "`"), example));
    ck_assert_int_eq(policy_of(&settings, 1, 1, "ln_f.bias"), RANKRUN_CLONE);
}

static const struct {
    const char *words; /* as bash cuts them; the last is being typed */
    const char *offered;
} completions[] = {
    {"--start-m", "--start-method"},
    {"-n 4 --start_method f", "fork forkserver"},
    {"--output = t", "tagged"},
    {"--policy 0 : sh", "shared"},
    {"--policy 'h.*' = cl", "clone"},
    {"--model hf : gpt2 -v --doc", "--doctor"},
    {"-c ''", ""},
    {"./train --st", ""},
};

TEST_EACH(bash_completes_flags_and_their_values, COUNT_OF(completions))
{
    test_write_file("complete.sh", test_format(". '%s/docs/rankrun.bash'\n"
                                               "COMP_WORDS=(rankrun %s)\n"
                                               "COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n"
                                               "_rankrun\n"
                                               "printf %%s \"${COMPREPLY[*]}\" > offered\n",
                                               SOURCE_DIR, completions[_i].words));
    ck_assert_int_eq(system("bash complete.sh"), 0);
    ck_assert_str_eq(test_read_file("offered"), completions[_i].offered);
}

/* Users depend on each of these. Add to the lists; never change or remove an entry. */
static const char *const released_flags[] = {"-c job.ini",
                                             "--config job.ini",
                                             "--check",
                                             "--dry-run",
                                             "--dry-run --json",
                                             "--print-config",
                                             "--init",
                                             "--doctor",
                                             "--report r",
                                             "-v",
                                             "--verbose",
                                             "-q",
                                             "--quiet",
                                             "-h",
                                             "--help",
                                             "--version",
                                             "-n 2",
                                             "--ranks auto",
                                             "--ranks cpu",
                                             "--ranks gpu",
                                             "--start-method spawn",
                                             "--start-method fork",
                                             "--start-method forkserver",
                                             "--preload none",
                                             "--max-restarts 1",
                                             "--grace 1s",
                                             "--timeout none",
                                             "--output lines",
                                             "--output tagged",
                                             "--output raw",
                                             "--log-dir d",
                                             "--stdin none",
                                             "--bind none",
                                             "--bind numa",
                                             "--bind cores",
                                             "-m",
                                             "--module",
                                             "--no-python",
                                             "--model m",
                                             "--policy cow",
                                             "--policy clone",
                                             "--policy readonly",
                                             "--policy 0:a=shared",
                                             "--tie a=b",
                                             "--device cpu",
                                             "--device cuda",
                                             "--device cuda:1",
                                             "--nproc-per-node 2",
                                             "--nproc 2",
                                             "--nnodes 1:1",
                                             "--nnode 1",
                                             "--node-rank 0",
                                             "--master-addr h",
                                             "--master-port 1",
                                             "--standalone",
                                             "--rdzv-id i",
                                             "--rdzv-backend c10d",
                                             "--rdzv-endpoint h:0",
                                             "--local-addr h",
                                             "--role r",
                                             "--shutdown-timeout 1",
                                             "--signals-to-handle SIGUSR1",
                                             "--virtual-local-rank",
                                             "--run-path",
                                             "-r 1",
                                             "--redirects 1",
                                             "-t 1",
                                             "--tee 1",
                                             "--log-line-prefix-template ${rank}:",
                                             "--local-ranks-filter 0",
                                             "--numa-binding node",
                                             "--numa-binding exclusive",
                                             "--rdzv-conf a=b",
                                             "--exit-barrier-timeout 1",
                                             "--ranks xpu",
                                             "--nnodes 1:4",
                                             "--monitor-interval 1",
                                             "--event-log-handler null",
                                             "--status",
                                             "--stacks",
                                             "--stall-timeout 1m",
                                             "--stall-timeout none",
                                             "--on-stall report",
                                             "--on-stall fail",
                                             "--keep-dir d",
                                             "--keep-every 1"};

static const char released_keys[] =
    "[job]\ncommand = c\nranks = 2\nstart_method = fork\npreload = auto\nmax_restarts = 1\ngrace = 1s\ntimeout = 1m\n"
    "output = raw\nlog_dir = d\nstdin = 1\nbind = numa\nmodule = no\nno_python = no\nnnodes = 1\nnode_rank = 0\n"
    "master_addr = h\nmaster_port = 1\nstandalone = no\nrdzv_id = i\nrdzv_backend = c10d\nrdzv_endpoint = h\n"
    "local_addr = h\nrole = r\nsignals_to_handle = SIGTERM\nvirtual_local_rank = no\nrun_path = no\nredirects = 1\n"
    "tee = 1\nlocal_ranks_filter = 0\nlog_line_prefix_template = ${rank}:\nrdzv_conf = a=b\n"
    "exit_barrier_timeout = 1\nstall_timeout = 1m\non_stall = fail\nkeep_dir = d\nkeep_every = 1\n"
    "[model]\npath = p\npolicy = cow\ncow = a\nclone = a\nreadonly = a\nshared = a\ntie = a = b\ndevice = cpu\n"
    "[env]\nA = 1\n"
    "[rank 0]\npolicy = cow\ncow = a\nclone = a\nreadonly = a\nshared = a\ndevice = cpu\ncpus = 0\nnuma_node = 0\n"
    "env.A = 1\n"
    "[local_rank 0]\npolicy = cow\n";

TEST(every_released_flag_still_works)
{
    test_write_file("job.ini", "");
    for (size_t i = 0; i < COUNT_OF(released_flags); i++) {
        char *flag = test_format("%s", released_flags[i]), *value = strchr(flag, ' ');
        if (value)
            *value++ = '\0';
        read_sound(value ? WORDS(flag, value, "7") : WORDS(flag, "7"), NULL); /* a program's name, or a pid */
        if (action_asks_job(settings.action))
            ck_assert_int_eq(settings.asked_pid, 7);
        else
            ck_assert_str_eq(command_words(), "<7>");
    }
}

TEST(every_released_key_still_works)
{
    read_sound_file(released_keys);
}

TEST(every_flag_and_key_is_on_the_released_lists)
{
    const char *flags = " ";
    for (size_t i = 0; i < COUNT_OF(released_flags); i++)
        flags = test_format("%s%s ", flags, released_flags[i]);
    for (size_t i = 0; setting_at(i); i++) {
        const setting *each = setting_at(i);
        if ((each->places & AS_FLAG) && each->group != GROUP_REFUSED)
            assert_contains(flags, test_format(" %s ", setting_flag(each).text));
        if (each->places & IN_FILE)
            assert_contains(released_keys, test_format("\n%s = ", each->name));
    }
}
