/* An INI file means the same however it was typed or saved, and each fault in it is named with its line. */
#include <string.h>
#include <sys/stat.h>
#include <uchar.h>

#include "config_support.h"

static const char clean[] = "[job]\ncommand = ./train 'a b'\nstart_method = fork\nstandalone = yes\n"
                            "[model]\npath = /home/me/M.safetensors\nclone = H.*, ln\n"
                            "[local_rank 1-3]\npolicy = shared\nenv.Name = v\n";

/* Each replaces the first text in the clean file, wherever it is, with the second. */
static const char *const forms[][2] = {
    {"[job]", "\ufeff[job]"},
    {"\n", "\r\n"},
    {"\n", "\r"},
    {"v\n", "v"},
    {"\n", "\n  \t"},
    {"\n", " \t\n\n"},
    {"\n", " ; a note\n"},
    {"\n", "\t# it's \"a\" note \\\n"},
    {"\n", "\u00a0; a note\n"},
    {"\n", "\n; ranks = 9\n# [x] \\\n"},
    {"]\n", "];note\n"},
    {"[job]", "[JOB]"},
    {"start_method = fork", "Start-Method = FORK"},
    {"policy = shared", "POLICY = Shared"},
    {"env.", "ENV."},
    {" = ", ": "},
    {" = ", "="},
    {" = ", "\u00a0=\u00a0"},
    {"\n", "\u00a0\n\u00a0\u00a0"},
    {"./train ", "./train\u00a0"},
    {"H.*, ln", "H.*,\u00a0ln,"},
    {"fork", "\"fork\""},
    {"fork", "'fork' ; 'note'"},
    {"fork", "\u201cfork\u201d"},
    {"./train 'a b'", "\"./train 'a b'\""},
    {"'a b'", "a\\ b"},
    {"'a b'", "\"a\"' 'b"},
    {"H.*, ln", "\"H.*, ln\""},
    {"H.*, ln", "\"H.*\", 'ln'"},
    {"H.*, ln", "H.*\nclone = ln"},
    {"H.*, ln", "H.*, \\\n    ln"},
    {"./train ", "./train\\\n    "},
    {"./train ", "./train \\ ; why\n  # --old \\\n  "},
    {"./train", "./tr\\\nain"},
    {"[", "[ "},
    {"]", " ]"},
    {"local_rank 1-3", "local_rank.1-3"},
    {"local_rank 1-3", "local-rank:1-3"},
    {"local_rank 1-3", "local_rank1-3"},
    {"local_rank 1-3", "local_rank_1-3"},
    {"local_rank 1-3", "Local Ranks\u00a03, 1 - 2"},
    {"/home/me/", "~/"},
    {"yes", "On"},
    {"yes", "TRUE"},
    {"yes", "1"},
    {"standalone", "[env]\n[job]\nstandalone"},
};

static const char *replaced(const char *text, const char *from, const char *to)
{
    const char *result = "";
    for (const char *hit = strstr(text, from); hit; hit = strstr(text, from)) {
        result = test_format("%s%.*s%s", result, (int)(hit - text), text, to);
        text = hit + strlen(from);
    }
    return test_format("%s%s", result, text);
}

TEST(every_way_of_typing_it_gives_the_clean_result)
{
    read_sound_file(clean);
    const char *wanted = printed();
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        assert_contains(clean, forms[i][0]);
        read_file(replaced(clean, forms[i][0], forms[i][1]));
        ck_assert_msg(found.count == 0 && strcmp(printed(), wanted) == 0, "%s: %s%s", forms[i][1], all_faults(),
                      printed());
    }
}

TEST(each_key_reaches_its_field)
{
    read_sound_file("[job]\ncommand = ~/train --name=\"a ; b\" ''\nranks = gpu\nstart_method = forkserver\n"
                    "preload = AUTO, a.b\nmax_restarts = 3\ngrace = 1.5\ntimeout = 1h 30min\noutput = tagged\n"
                    "stdin = none\nbind = cores\n[model]\ndevice = CUDA:2\ntie = a.w = b.w\nshared = h.[0,1].*\n"
                    "[env]\nEmpty =\nURL = http://h/#a;b\nSAID = it's ; isn't\n"
                    "[ranks 0,2-]\ndevice = cuda\ncpus = 4-5\nnuma_node = 1\nenv.X: \" y \"\n");
    ck_assert_str_eq(command_words(), "</home/me/train><--name=a ; b><>");
    ck_assert_int_eq(settings.ranks.value, RANKS_GPU);
    ck_assert_str_eq(origin_text(settings.ranks.origin).text, "job.ini:3");
    ck_assert_int_eq(settings.start_method.value, START_FORKSERVER);
    ck_assert_str_eq(settings.preload.value, "auto,a.b");
    ck_assert_int_eq(settings.max_restarts.value, 3);
    ck_assert_int_eq(settings.grace.value_ms, 1500);
    ck_assert_int_eq(settings.timeout.value_ms, 5400000);
    ck_assert_int_eq(settings.output.value, OUTPUT_TAGGED);
    ck_assert_int_eq(settings.stdin_rank.value, CONFIG_NONE);
    ck_assert_int_eq(settings.bind.value, BIND_CORES);
    ck_assert_int_eq(settings.device.value, 2);
    ck_assert_str_eq(settings.ties[0].name, "a.w");
    ck_assert_str_eq(settings.ties[0].target, "b.w");
    ck_assert_str_eq(settings.rules[0].pattern, "h.[0,1].*");
    ck_assert_str_eq(settings.env[0].name, "Empty");
    ck_assert_str_eq(settings.env[0].value, "");
    ck_assert_str_eq(settings.env[1].value, "http://h/#a;b");
    ck_assert_str_eq(settings.env[2].value, "it's");
    const rank_setting *own = settings.rank_settings;
    ck_assert_str_eq(range_set_text(&own[0].ranks.set).text, "0,2-");
    ck_assert(own[0].kind == RANK_DEVICE && own[0].number == DEVICE_CUDA_IN_TURN && !own[0].ranks.local);
    ck_assert_str_eq(range_set_text(&own[1].cpus).text, "4-5");
    ck_assert(own[2].kind == RANK_NUMA_NODE && own[2].number == 1);
    ck_assert_str_eq(own[3].value, " y ");
}

TEST_EACH(utf16_is_read_in_either_byte_order, 2)
{
    char16_t text[] = u"\ufeff[env]\r\nA = é重\U0001f600\r\n";
    for (size_t i = 0; _i && i < COUNT_OF(text); i++)
        text[i] = __builtin_bswap16(text[i]);
    test_write_bytes("job.ini", text, sizeof text - sizeof *text);
    read_sound(WORDS("--check", "-c", "job.ini"), NULL);
    ck_assert_str_eq(settings.env[0].value, "é重\U0001f600");

    test_write_bytes("job.ini", text, sizeof text - 4 * sizeof *text);
    read_with(WORDS("-c", "job.ini"), NULL);
    assert_contains(all_faults(), "save it as UTF-8");
}

TEST(lines_and_section_names_may_have_any_length)
{
    const char *ranks = "0";
    for (int rank = 2; rank <= 400; rank += 2)
        ranks = test_format("%s,%d", ranks, rank);
    read_sound_file(
        test_format("[job]\n; %0197d ranks = 9\ngrace%900s= 1s\n[rank %s]\nenv.A = %0500000d\nenv.B%0900d = 1\n", 0, "",
                    ranks, 7, 0));
    ck_assert_int_eq(settings.ranks.value, 1);
    ck_assert_int_eq(settings.grace.value_ms, 1000);
    ck_assert_int_eq(settings.selectors[0].set.highest_named, 400);
    ck_assert_uint_eq(strlen(settings.rank_settings[0].value), 500000);
    ck_assert_uint_eq(strlen(settings.rank_settings[1].name), 901);
}

TEST(lines_around_the_length_that_inih_can_hold_are_read_whole)
{
    for (int length = 185; length < 215; length++) {
        read_sound_file(test_format("[env]\nA = %0*d\nB = 2\n", length, 1));
        ck_assert_uint_eq(settings.env_count, 2);
        ck_assert_str_eq(settings.env[0].value, test_format("%0*d", length, 1));
    }
}

TEST(paths_start_from_the_file_but_hub_names_and_the_command_do_not)
{
    test_write_file("sub/a.ini", "[job]\ncommand = ./train\nlog_dir = logs\n[model]\npath = ../m\n");
    read_sound(WORDS("-c", "sub/a.ini"), NULL);
    ck_assert_str_eq(settings.log_dir.value, "sub/logs");
    ck_assert_str_eq(settings.model.value, "sub/../m");
    ck_assert_str_eq(command_words(), "<./train>");
    read_sound(WORDS("-c", "sub/a.ini", "--model", "m"), NULL);
    ck_assert_str_eq(settings.model.value, "m");
    test_write_file("sub/a.ini", "[model]\npath = hf:org/name\n");
    read_sound(WORDS("-c", "sub/a.ini", "train"), NULL);
    ck_assert_str_eq(settings.model.value, "hf:org/name");
}

TEST(a_config_may_come_down_a_pipe)
{
    static const char text[] = "[model]\npath = m\n";
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(write(ends[1], text, strlen(text)), (ssize_t)strlen(text));
    close(ends[1]);
    read_sound(WORDS("-c", test_format("/dev/fd/%d", ends[0]), "train"), NULL);
    close(ends[0]);
    ck_assert_str_eq(settings.model.value, "m");
}

TEST(quotes_around_the_name_of_a_program_keep_it_whole)
{
    test_write_file("my train", "");
    read_sound_file("[job]\ncommand = \"./my train\"\n");
    ck_assert_str_eq(command_words(), "<./my train>");
}

static const char *const mistakes[][2] = {
    {"[jbo]\n", "job.ini:1: unknown section \"jbo\"; did you mean \"job\"?"},
    {"[optimizer]\nlr = 1\n", "job.ini:1: unknown section \"optimizer\"; use [job], [model]"},
    {"[rnak 0]\nenv.A = 1\n", "did you mean \"rank\"?"},
    {"[job 2]\n", "unknown section \"job 2\""},
    {"[]\n", "unknown section \"\""},
    {"[job\nranks = 2\n", "job.ini:1: the section \"[job\" lacks its closing"},
    {"[job] ranks = 2\n", "\"ranks = 2\" follows the section's name"},
    {"[rank]\n", "names no ranks"},
    {"[rank -1]\n", "is not a list of numbers"},
    {"[rank 3-1]\n", "runs backwards; write 1-3"},
    {"[rank 0 1]\n", "is not a list of numbers"},
    {"[rank 99999999999999999999]\n", "is not a list of numbers"},
    {"ranks = 2\n", "job.ini:1: the key \"ranks\" comes before any section; put [job] above it"},
    {"[job]\n\r\nrnaks = 2\n", "job.ini:3: unknown key \"rnaks\" in [job]; did you mean \"ranks\"?"},
    {"[job]\npolicy = cow\n", "belongs under [model]"},
    {"[model]\nmodel = m\n", "did you mean \"path\" under [model]?"},
    {"[job]\nnproc_per_node = 2\n", "did you mean \"ranks\" under [job]?"},
    {"[job]\nenv.A = 2\n", "go under [env]"},
    {"[job]\nNCCL_DEBUG = WARN\n", "go under [env]"},
    {"[rank 0]\nOMP_NUM_THREADS = 2\n", "put \"env.\" before its name"},
    {"[job]\ncommand = a \\\n b\n  --steps 9\n", "job.ini:4: the indented line \"--steps 9\" is no key or section"},
    {"[job]\ncommand = a\n  --steps=9\n", "if this indented line continues a value"},
    {"[job]\nstandalone\n", "job.ini:2: cannot read \"standalone\""},
    {"[job]\n= 2\n", "has no key"},
    {"[job]\nranks = ; none\n", "ranks has an empty value"},
    {"[job]\nranks = 2\n[env]\n[JOB]\nRanks = 2\n",
     "job.ini:5: \"ranks\" is given twice in this section, first on line 2"},
    {"[env]\nA = 1\na = 1\nA = 2\n", "job.ini:4: \"A\" is given twice"},
    {"[rank 0]\npolicy = cow\npolicy = cow\n", "given twice"},
    {"[job]\nranks = 4097\n", "from 1 to the limit of 4096"},
    {"[job]\nranks = 0\n", "from 1 to 4096"},
    {"[job]\nranks = 1,024\n", "use a whole number, auto, cpu, gpu or xpu"},
    {"[job]\nranks = atuo\n", "did you mean \"auto\"?"},
    {"[job]\ngrace = 5 years\n", "use a time such as 90s"},
    {"[job]\ngrace = -1\n", "use a time such as 90s"},
    {"[job]\ngrace = 1e9\n", "use a time such as 90s"},
    {"[job]\ntimeout = 1h30\n", "use a time such as 90s"},
    {"[job]\ntimeout = 0\n", "or none"},
    {"[job]\ntimeout = 99999999999999999999d\n", "or none"},
    {"[job]\nmodule = maybe\n", "use yes or no"},
    {"[job]\noutput = silent\n", "unknown output \"silent\"; use lines, tagged or raw"},
    {"[job]\ncommand = a 'b\n", "is never closed"},
    {"[job]\ncommand = ''\n", "names no program"},
    {"[job]\npreload = torch numpy\n", "put commas between names"},
    {"[job]\npreload = none, torch\n", "either a list of modules or none"},
    {"[model]\npolicy = clon\n", "job.ini:2: unknown policy \"clon\"; did you mean \"clone\"?"},
    {"[model]\npolicy = \x1b[2J\n", "\"\\x1b[2J\""},
    {"[model]\ndevice = gpu\n", "did you mean \"cuda\"?"},
    {"[model]\ndevice = cuda:x\n", "the N of cuda:N cannot be \"x\""},
    {"[model]\ntie = a\n", "write NEW_NAME = NAME_IN_THE_MODEL"},
    {"[model]\nclone = ,\n", "names no pattern"},
    {"[model]\nclone = a, ''\n", "a pattern is empty"},
    {"[env]\nexport A = 1\n", "is not the name of a variable"},
};

TEST(each_mistake_gives_one_fault_that_names_it)
{
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        ck_assert_msg(read_file(mistakes[i][0]) == RANKRUN_E_INVALID && found.count == 1, "%s: %s", mistakes[i][0],
                      all_faults());
        assert_contains(all_faults(), mistakes[i][1]);
    }
}

TEST(all_faults_are_reported_and_the_sound_settings_kept)
{
    read_file("[job]\nranks = four\nwhat\ngrace = 2s\n[rnak 1]\npolicy = shared\ncpus = x\n[rank 2]\ncow = a\n");
    ck_assert_uint_eq(found.count, 4);
    ck_assert_int_eq(settings.grace.value_ms, 2000);
    ck_assert_int_eq(settings.ranks.value, 3);
    ck_assert_uint_eq(settings.rule_count, 1);
    ck_assert_str_eq(settings.rules[0].pattern, "a");
}

TEST(what_is_no_config_is_named_for_what_it_is)
{
    test_write_bytes("binary", "[job]\0", 6);
    test_write_file("large", test_format(";%0*d", CONFIG_MAX_BYTES, 0));
    static const char *const cases[][2] = {{".", "is a directory"},
                                           {"absent", "No such file"},
                                           {"binary", "not text"},
                                           {"large", "limit of 1 MiB"},
                                           {"/dev/zero", "limit of 1 MiB"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert_int_eq(read_with(WORDS("-c", cases[i][0]), NULL), RANKRUN_E_INVALID);
        ck_assert_uint_eq(found.count, 1);
        assert_contains(all_faults(), cases[i][1]);
    }
    read_sound_file(test_format(";%0*d", CONFIG_MAX_BYTES - 1, 0));
}

TEST(a_flood_of_faults_is_counted_but_not_kept)
{
    char *text = test_format("%0100000d", 0);
    for (size_t i = 1; i < 100000; i += 2)
        text[i] = '\n';
    read_file(text);
    ck_assert_uint_eq(found.count, 50000);
    assert_contains(found.messages[FAULTS_KEPT - 1], "job.ini:32: ");
}

TEST(range_sets_are_sorted_and_merged)
{
    range_set set;
    assert_ok(range_set_parse(&settings.arena, "9-, 4,0 ,2-3,12", &set));
    ck_assert_str_eq(range_set_text(&set).text, "0,2-4,9-");
    ck_assert_int_eq(set.highest_named, 12);
    for (int rank = 0; rank < 14; rank++)
        ck_assert_int_eq(range_set_contains(&set, rank), rank != 1 && (rank < 5 || rank > 8));
    assert_fails(range_set_parse(&settings.arena, "1,", &set), RANKRUN_E_INVALID, "not a list of numbers");
}
