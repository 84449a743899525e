/* Runs a program's tests, each in a clean place, and checks that each leaves nothing behind. */
#include "support/harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/scoped.h"
#include "support/process.h"
#include "support/shm.h"

enum {
    MOST_TESTS = 512,
    TEST_TIMEOUT_S = 120,
    EXIT_SKIPPED = 77
};

/* A test function, and how its runs ended. TEST_EACH gives it several. */
typedef struct {
    const char *name;
    int runs;
    int failures;
    int skips;
} test_record;

static Suite *suite;
static test_record *records; /* shared with the tests' processes, which count their own skips */
static int record_count;
static bool has_left_tests_out;
static char root[] = "/tmp/rankrun-test-XXXXXX";
static int fds_before;

/* Texts stay reachable from here until the test's process ends. */
static char **texts;
static size_t kept_count;

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static void before_test(void)
{
    char *folder = test_format("%s/XXXXXX", root);
    ck_assert(mkdtemp(folder) && chmod(folder, 0777) == 0 && chdir(folder) == 0);
    ck_assert(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 || errno == EINVAL); /* older gVisors lack it */
    fds_before = count_entries("/proc/self/fd");
    shm_note_entries();
}

static void after_test(void)
{
    pid_t child = waitpid(-1, NULL, WNOHANG);
    ck_assert_msg(child < 0, "the test left a process behind");
    ck_assert_msg(count_entries("/proc/self/fd") == fds_before, "the test leaked a descriptor");
    const char *entry = shm_find_leftover();
    ck_assert_msg(!entry, "the test left %s behind", entry);
}

void harness_add(const TTest *test, int count, bool is_once)
{
    if (!suite) {
        suite = suite_create(program_invocation_short_name);
        records = mmap(NULL, MOST_TESTS * sizeof *records, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    }
    if (records == MAP_FAILED || record_count == MOST_TESTS)
        abort();
    if (is_once && !test_start_method_is("spawn") && !getenv("CK_RUN_CASE")) {
        has_left_tests_out = true;
        return;
    }
    records[record_count++].name = test->name;
    TCase *group = tcase_create(test->name);
    tcase_add_checked_fixture(group, before_test, after_test);
    tcase_set_timeout(group, (double)test_size(TEST_TIMEOUT_S, 10L * TEST_TIMEOUT_S));
    tcase_add_loop_test(group, test, 0, count);
    suite_add_tcase(suite, group);
}

static test_record *find_record(const char *name)
{
    test_record *record = records;
    while (strcmp(record->name, name) != 0)
        record++;
    return record;
}

/* tests/run.sh adds these lines up. */
static void print_result(const char *outcome, const char *name, const char *reason)
{
    dprintf(STDOUT_FILENO, "%s %s:%s%s%s\n", outcome, program_invocation_short_name, name, *reason ? " " : "", reason);
}

void test_skip(const char *reason)
{
    print_result("SKIPPED", tcase_name(), reason);
    find_record(tcase_name())->skips++;
    _exit(EXIT_SUCCESS);
}

void check_contains(const char *file, int line, const char *text, const char *part, bool expected)
{
    if (!text || (strstr(text, part) != NULL) != expected)
        ck_abort_msg("%s:%d: %s \"%s\" in:\n%.3000s", file, line, expected ? "expected" : "did not expect", part,
                     text ? text : "(null)");
}

static char *keep_text(char *text)
{
    texts = reallocarray(texts, kept_count + 1, sizeof *texts);
    if (!texts || !text)
        abort();
    return texts[kept_count++] = text;
}

char *test_resize_text(char *text, size_t size_bytes)
{
    if (!text)
        text = keep_text(malloc(1));
    size_t index = kept_count - 1;
    while (texts[index] != text)
        index--;
    texts[index] = realloc(text, size_bytes);
    if (!texts[index])
        abort();
    texts[index][size_bytes - 1] = '\0';
    return texts[index];
}

char *test_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep_text(length < 0 ? NULL : text);
}

char *test_read_file(const char *path)
{
    FILE *file = fopen(path, "re");
    ck_assert_msg(file, "cannot open %s: %s", path, strerror(errno));
    char *text = NULL, block[4096];
    size_t size_bytes = 0;
    FILE *copy = open_memstream(&text, &size_bytes);
    for (size_t got; (got = fread(block, 1, sizeof block, file)) > 0;)
        fwrite(block, 1, got, copy);
    fclose(copy);
    fclose(file);
    return keep_text(text);
}

void test_write_bytes(const char *path, const void *data, size_t size_bytes)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(test_format("%.*s", (int)(slash - path), path), 0777);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    ck_assert_msg(fd >= 0 && io_write_all(fd, data, size_bytes), "cannot write %s: %s", path, strerror(errno));
}

void test_write_file(const char *path, const char *text)
{
    test_write_bytes(path, text, strlen(text));
}

long test_size(long short_form, long long_form)
{
    return getenv("TEST_LONG") ? long_form : short_form;
}

uint64_t test_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15U; /* SplitMix64 */
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

/* Counts each function's runs, and prints why any failed. */
static void record_results(SRunner *runner)
{
    TestResult **results = srunner_results(runner);
    for (int i = 0; i < srunner_ntests_run(runner); i++) {
        test_record *record = find_record(tr_tcname(results[i]));
        record->runs++;
        if (tr_rtype(results[i]) != CK_PASS) {
            record->failures++;
            dprintf(STDOUT_FILENO, "%s:%d: %s with _i = %d: %s\n", tr_lfile(results[i]), tr_lno(results[i]),
                    record->name, record->runs - 1, tr_msg(results[i]));
        }
    }
    free(results);
}

/* A function has failed if any of its runs did, and is skipped if all were. Returns the program's exit status. */
static int print_totals(void)
{
    int passed = 0, failed = 0, skipped = 0;
    for (const test_record *record = records; record < records + record_count; record++) {
        if (record->failures > 0) {
            print_result("FAILED", record->name, "");
            failed++;
        } else if (record->runs > record->skips) {
            print_result("PASSED", record->name, "");
            passed++;
        } else if (record->skips > 0) {
            skipped++;
        }
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    if (failed > 0 || (passed + skipped == 0 && !has_left_tests_out))
        return EXIT_FAILURE;
    return passed == 0 && skipped > 0 ? EXIT_SKIPPED : EXIT_SUCCESS;
}

/* With --list it only names its tests. CK_RUN_CASE chooses one. */
int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (int i = 0; i < record_count; i++)
            puts(records[i].name);
        return EXIT_SUCCESS;
    }
    if (!mkdtemp(root) || chmod(root, 0755) < 0) {
        perror("cannot set the tests up");
        return EXIT_FAILURE;
    }
    shm_isolate();
    check_set_max_msg_size(1 << 16);
    SRunner *runner = srunner_create(suite);
    /* Check's own summary would count each run of a TEST_EACH. */
    srunner_run_all(runner, CK_SILENT);
    record_results(runner);
    srunner_free(runner);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return print_totals();
}
