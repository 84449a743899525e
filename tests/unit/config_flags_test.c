/* The command line and the PET_* variables, as rankrun's users and torchrun's write them. */
#include <signal.h>
#include <string.h>

#include "config_support.h"
#include "io/say.h"

TEST(what_is_not_given_has_its_default_and_no_origin)
{
    read_sound(WORDS("train"), NULL);
    ck_assert(settings.action == ACTION_RUN && settings.verbosity == SAY_NOTICE);
    ck_assert(!origin_given(settings.ranks.origin) && !origin_given(settings.nnodes.origin));
    ck_assert(settings.nnodes.value == 1 && settings.master_port.value == CONFIG_NONE);
    ck_assert_str_eq(settings.role.value, "default");
    ck_assert_uint_eq(settings.signals_to_handle.mask,
                      SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT));
    ck_assert_str_eq(
        printed(),
        "[job]\ncommand = train\nranks = 1\nstart_method = spawn\npreload = auto\n"
        "max_restarts = 0\ngrace = 30s\ntimeout = none\nstall_timeout = none\non_stall = report\nkeep_every = 100\n"
        "output = lines\nstdin = 0\n"
        "bind = none\n\n[model]\ndevice = cpu\npolicy = cow\n");
}

TEST(every_spelling_of_a_flag_is_the_same_flag)
{
    const char *const *lines[] = {
        WORDS("-n", "4", "p"),
        WORDS("-n4", "p"),
        WORDS("-n=4", "p"),
        WORDS("-vn", "4", "p"),
        WORDS("--ranks=4", "p"),
        WORDS("--nproc_per_node", "4", "p"),
        WORDS("--nproc=4", "p"),
        WORDS("--nproc-per_n", "4", "p"),
        WORDS("-n", "2", "--np", "4", "--", "p"),
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        read_sound(lines[i], NULL);
        ck_assert_int_eq(settings.ranks.value, 4);
        ck_assert_str_eq(command_words(), "<p>");
    }
}

TEST(everything_from_the_program_on_is_the_programs)
{
    read_sound(WORDS("-m", "pkg.train", "-n", "9", "--help", "--", "", "${local_rank}"), NULL);
    ck_assert(settings.module.value && settings.action == ACTION_RUN && settings.ranks.value == 1);
    ck_assert_str_eq(command_words(), "<pkg.train><-n><9><--help><--><><${local_rank}>");
}

TEST(a_program_may_be_named_like_a_config_if_a_flag_says_how_to_run_it)
{
    read_sound(WORDS("-m", "pkg.ini"), NULL);
    read_sound(WORDS("--no-python", "./odd.ini"), NULL);
    ck_assert_str_eq(command_words(), "<./odd.ini>");
}

TEST(actions_need_no_program_and_help_needs_nothing_sound)
{
    read_sound(WORDS("--json", "--dry-run", "-q"), NULL);
    ck_assert(settings.action == ACTION_DRY_RUN_JSON && settings.verbosity == SAY_ERROR);
    read_sound(WORDS("--check", "--bad", "-c", "absent", "-h"), NULL);
    ck_assert(settings.action == ACTION_HELP && found.count == 0);
    read_sound(WORDS("--init"), WORDS("PET_NNODES=x"));
    ck_assert_int_eq(settings.action, ACTION_INIT);
}

TEST(torchruns_flags_reach_their_fields)
{
    read_sound(WORDS("--nnodes=2:2", "--node_rank", "1", "--master-addr", "h", "--master_port=0", "--stand",
                     "--rdzv-endpoint", "[::1]:29400", "--rdzv-id=7", "--role", "r", "--shutdown-timeout", "5",
                     "--signals-to-handle", "SIGUSR1, term", "-r", "3", "-t0:1,1:2,2:3", "--local-ranks-filter=0,2",
                     "--numa-binding", "exclusive", "--virtual-local-rank", "--rdzv-conf=", "--local-addr=", "p"),
               NULL);
    ck_assert(settings.nnodes.value == 2 && settings.node_rank.value == 1 && settings.master_port.value == 0);
    ck_assert(settings.standalone.value && settings.virtual_local_rank.value);
    ck_assert_str_eq(settings.master_addr.value, "h");
    ck_assert_str_eq(settings.rdzv_endpoint.host, "::1");
    ck_assert_int_eq(settings.rdzv_endpoint.port, 29400);
    ck_assert_str_eq(settings.rdzv_id.value, "7");
    ck_assert_str_eq(settings.role.value, "r");
    ck_assert_int_eq(settings.grace.value_ms, 5000);
    ck_assert_uint_eq(settings.signals_to_handle.mask, SIGNAL_BIT(SIGUSR1) | SIGNAL_BIT(SIGTERM));
    ck_assert_str_eq(range_set_text(&settings.redirects.stderr_ranks).text, "0-");
    ck_assert_str_eq(range_set_text(&settings.tee.stdout_ranks).text, "0,2");
    ck_assert_str_eq(range_set_text(&settings.tee.stderr_ranks).text, "1-2");
    ck_assert_str_eq(range_set_text(&settings.local_ranks_filter.set).text, "0,2");
    ck_assert_int_eq(settings.bind.value, BIND_CORES);
    ck_assert(!origin_given(settings.local_addr.origin));
}

TEST(flags_beat_variables_which_beat_the_file)
{
    test_write_file("job.ini", "[job]\nranks = 2\nmax_restarts = 2\nrole = file\ngrace = 2\nstandalone = yes\n");
    read_sound(WORDS("-n", "4", "--nnodes", "2", "-c", "job.ini", "p"),
               WORDS("PET_NPROC_PER_NODE=3", "PET_MAX_RESTARTS=3", "PET_ROLE=", "PET_STANDALONE=0", "PET_NNODES=1:4",
                     "PET_TIMEOUT=1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT=3"));
    ck_assert(settings.ranks.value == 4 && settings.max_restarts.value == 3 && !settings.standalone.value);
    ck_assert_str_eq(origin_text(settings.max_restarts.origin).text, "PET_MAX_RESTARTS");
    ck_assert_str_eq(settings.role.value, "file");
    ck_assert(settings.grace.value_ms == 3000 && settings.timeout.value_ms == CONFIG_NONE);
}

TEST(an_outer_launchers_variables_are_ignored)
{
    read_sound(WORDS("p"), WORDS("TORCHELASTIC_RUN_ID=1", "PET_NNODES=1:4", "PET_NO_PYTHON=1"));
    ck_assert(!settings.no_python.value);
    read_sound(WORDS("p"), WORDS("TORCHELASTIC_RUN_ID=", "PET_NO_PYTHON=1"));
    ck_assert(settings.no_python.value);
}

TEST(flags_replace_the_files_command_devices_and_ties)
{
    test_write_file("job.ini", "[job]\ncommand = pkg\nmodule = yes\n[model]\ntie = a = b\ntie = c = b\n"
                               "[rank 0]\ndevice = cuda:1\n");
    read_sound(WORDS("-c", "job.ini", "--device", "cpu", "--tie", "a=z", "./other"), NULL);
    ck_assert_str_eq(command_words(), "<./other>");
    ck_assert(!settings.module.value && settings.rank_setting_count == 0 && settings.tie_count == 2);
    assert_contains(printed(), "tie = a = z\ntie = c = b\n");
}

TEST(the_most_specific_rule_wins_and_any_flag_beats_the_file)
{
    test_write_file("job.ini",
                    "[rank 1]\nclone = a\npolicy = shared\n[model]\nreadonly = *\ncow = b\npolicy = clone\n");
    read_sound(WORDS("-c", "job.ini", "p"), NULL);
    ck_assert_int_eq(policy_of(&settings, 1, 1, "a"), RANKRUN_CLONE);
    ck_assert_int_eq(policy_of(&settings, 1, 1, "b"), RANKRUN_SHARED);
    ck_assert_int_eq(policy_of(&settings, 0, 0, "a"), RANKRUN_READONLY);
    ck_assert_int_eq(policy_of(&settings, 0, 0, "b"), RANKRUN_COW);
    read_sound(WORDS("-c", "job.ini", "--policy", "0,2-:x:0=y=Shared", "--policy", "readonly", "p"), NULL);
    ck_assert_int_eq(policy_of(&settings, 1, 1, "a"), RANKRUN_READONLY);
    ck_assert_int_eq(policy_of(&settings, 5, 5, "x:0=y"), RANKRUN_SHARED);
}

TEST(each_mistake_gives_one_fault_that_names_it)
{
    const struct {
        const char *const *flags;
        const char *message;
    } mistakes[] = {
        {WORDS("-v"), "no program to run"},
        {WORDS(""), "the program's name is empty"},
        {WORDS("--rnaks", "4", "p"), "unknown option \"--rnaks\"; did you mean \"--ranks\"?"},
        {WORDS("--start-mehtod=fork", "p"), "did you mean \"--start-method\"?"},
        {WORDS("--timeo", "4", "p"), "did you mean \"--timeout\"?"},
        {WORDS("-np", "4", "p"), "did you mean \"--ranks\"?"},
        {WORDS("-config", "job.ini"), "did you mean \"--config\"?"},
        {WORDS("-x", "p"), "see rankrun --help"},
        {WORDS("--path", "m", "p"), "did you mean \"--model\"?"},
        {WORDS("--clone", "h.*", "p"), "write --policy clone, or --policy 'PATTERN=clone'"},
        {WORDS("--numa-node=0", "p"), "numa_node is a key of the config file, under [rank N]"},
        {WORDS("--env", "A=1", "p"), "a config file has [env]"},
        {WORDS("--check", "job.ini"), "\"job.ini\" is a config, not a program; put -c before it"},
        {WORDS("m.safetensors", "t.py"), "is a model, not a program; put --model before it"},
        {WORDS("--policy", "0:clone=h.*", "p"), "the policy comes last; write 'PATTERN=clone'"},
        {WORDS("--device", "0", "p"), "write cuda:N"},
        {WORDS("--master", "h", "p"), "could be --master-addr or --master-port"},
        {WORDS("-n"), "--ranks: a value is missing"},
        {WORDS("--model", "--check"), "--model: a value is missing"},
        {WORDS("--ranks=", "p"), "has an empty value"},
        {WORDS("--check=1", "p"), "takes no value"},
        {WORDS("--check", "--dry-run"), "give only one of"},
        {WORDS("--json", "p"), "goes with --dry-run"},
        {WORDS("-c", "/dev/null", "-c", "b", "p"), "one config file"},
        {WORDS("-m", "--no-python", "p"), "cannot run without Python"},
        {WORDS("--policy", "0:clon", "p"), "unknown policy \"clon\"; did you mean \"clone\"?"},
        {WORDS("--policy", "h.*:clone", "p"), "write [RANKS:][PATTERN=]POLICY"},
        {WORDS("--policy", "2-1:clone", "p"), "runs backwards"},
        {WORDS("--model=~/m", "p"), "HOME is not set"},
        {WORDS("--nproc-per-node", "npu", "p"), "cannot be \"npu\""},
        {WORDS("--log-line-prefix-template", "a\nb", "p"), "use one line"},
        {WORDS("--print-completion", "bash"), "bash-completion/completions/rankrun"},
        {WORDS("--nnodes", "2:1", "p"), "runs backwards"},
        {WORDS("--max-restarts", "-1", "p"), "from 0 to"},
        {WORDS("--master-port", "65536", "p"), "65535"},
        {WORDS("--rdzv-endpoint", "h:port", "p"), "write HOST or HOST:PORT"},
        {WORDS("--rdzv-endpoint", "tcp://h:1", "p"), "write HOST or HOST:PORT"},
        {WORDS("-r", "4", "p"), "as in 0:1,1:2"},
        {WORDS("--signals-to-handle", "SIGKILL", "p"), "cannot stop a job on \"SIGKILL\""},
        {WORDS("--numa-binding", "socket", "p"), "use node or exclusive"},
        {WORDS("--event-log-handler", "console", "p"), "--event-log-handler: rankrun supports only null"},
        {WORDS("--logs-specs", "x", "p"), "--logs-specs: rankrun does not support"},
        {WORDS("--duplicate-stdout-filters", "x", "p"), "--duplicate-stdout-filters: rankrun does not support"},
        {WORDS("--duplicate_stderr_filters=x", "p"), "--duplicate-stderr-filters: rankrun does not support"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        ck_assert_int_eq(read_with(mistakes[i].flags, NULL), RANKRUN_E_INVALID);
        assert_contains(all_faults(), mistakes[i].message);
        ck_assert_msg(found.count == 1, "%s", all_faults());
    }
}

TEST(the_options_after_a_mistyped_one_are_checked_too)
{
    read_with(WORDS("--rnaks", "4", "--bind", "core", "p"), WORDS("PET_LOGS_SPECS=x"));
    ck_assert_uint_eq(found.count, 3);
    assert_contains(all_faults(), "PET_LOGS_SPECS: ");
}

TEST(what_a_rendezvous_needs_is_kept)
{
    read_sound(WORDS("--nnodes", "1:4", "--rdzv-conf", "join_timeout=9", "p"),
               WORDS("TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT=1.5", "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE=${rank}: "));
    ck_assert(settings.nnodes.value == 1 && settings.nnodes.most == 4);
    assert_contains(printed(), "nnodes = 1:4\nrdzv_conf = join_timeout=9\nexit_barrier_timeout = 1500ms\n");
    ck_assert_str_eq(settings.log_line_prefix_template.value, "${rank}: ");
}

TEST(a_second_model_wins_with_a_warning_that_names_both)
{
    read_sound(WORDS("--model", "teacher", "--model=student", "-n", "2", "--model", "student", "p"), NULL);
    ck_assert_str_eq(settings.model.value, "student");
    ck_assert_uint_eq(settings.warning_count, 1);
    assert_contains(settings.warnings[0], "\"student\" replaces \"teacher\"");
    test_write_file("job.ini", "[model]\npath = teacher\n");
    read_sound(WORDS("-c", "job.ini", "--model", "student", "p"), NULL);
    ck_assert_uint_eq(settings.warning_count, 0);
}

TEST(a_variable_that_asks_for_a_service_of_torchruns_agent_is_warned_of)
{
    read_sound(WORDS("p"), WORDS("TORCHELASTIC_ENABLE_FILE_TIMER=1", "TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT=0"));
    ck_assert_uint_eq(settings.warning_count, 1);
    assert_contains(settings.warnings[0], "TORCHELASTIC_ENABLE_FILE_TIMER has no effect");
    read_sound(WORDS("p"), WORDS("TORCHELASTIC_ENABLE_FILE_TIMER=1", "TORCHELASTIC_RUN_ID=outer"));
    ck_assert_uint_eq(settings.warning_count, 0);
}
