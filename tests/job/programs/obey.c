/* A rank that does what its arguments say, in order. Each is [RANK][@ATTEMPT]:ACTION[=VALUE], as in "1@0:exit=3". */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "scenario.h"

typedef struct {
    const char *name;
    void (*act)(const char *value);
} action;

static int number_in(const char *value)
{
    return (int)strtol(value, NULL, 10);
}

static volatile sig_atomic_t signal_count;

static void on_signal(int number)
{
    signal_count++;
    char line[] = "got 00\n";
    line[4] = (char)('0' + number / 10);
    line[5] = (char)('0' + number % 10);
    if (write(STDOUT_FILENO, line, sizeof line - 1) < 0)
        _exit(EXIT_FAILURE);
}

/* From here on, the signals are held back until the rank waits for one. */
static void act_catch(const char *value)
{
    (void)value;
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        signal(numbers[i], on_signal);
        sigaddset(&caught, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &caught, NULL);
}

/* Waits until that many signals have come, or with no value for ever. */
static void act_wait(const char *value)
{
    sigset_t none;
    sigemptyset(&none);
    while (!*value || signal_count < number_in(value))
        sigsuspend(&none);
}

/* Leaves a grandchild that holds the rank's output open: in the rank's group, or with "setsid" out of it. */
static void act_straggle(const char *value)
{
    pid_t child = fork();
    if (child != 0) {
        await_success(child);
        return;
    }
    if (strcmp(value, "setsid") == 0)
        setsid();
    signal(SIGTERM, SIG_IGN);
    if (fork() == 0)
        act_wait("");
    _exit(EXIT_SUCCESS);
}

/* Goes on in a child, as the program under a wrapper that dies of any signal. */
static void act_wrap(const char *value)
{
    (void)value;
    if (fork() != 0)
        act_wait("");
}

/* On SIGTERM it says so, and then takes until its stdin closes to save its work. */
static _Noreturn void save_on_sigterm(const char *name)
{
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    dprintf(STDOUT_FILENO, "saver ready\n");
    while (sigwaitinfo(&term, NULL) < 0)
        continue;
    dprintf(STDOUT_FILENO, "saving\n");
    REQUIRE(read(STDIN_FILENO, &(char){0}, 1) == 0);
    dprintf(STDOUT_FILENO, "%s saved\n", name);
    _exit(EXIT_SUCCESS);
}

static void *fork_saver_and_stay(void *name)
{
    if (fork() == 0)
        save_on_sigterm(name);
    pause();
    return NULL;
}

/* Starts a descendant that saves: with "thread" from a second thread, and otherwise as an orphan. */
static void act_saver(const char *value)
{
    if (strcmp(value, "thread") == 0) {
        REQUIRE(pthread_create(&(pthread_t){0}, NULL, fork_saver_and_stay, (void *)value) == 0);
        return;
    }
    pid_t child = fork();
    if (child == 0 && fork() == 0)
        save_on_sigterm(value);
    if (child == 0)
        _exit(EXIT_SUCCESS);
    await_success(child);
}

static void act_ignore(const char *value)
{
    signal(number_in(value), SIG_IGN);
}

static void act_ready(const char *value)
{
    printf("%s rank %d pid %d attempt %d port %s\n", *value ? value : "ready", rank, getpid(),
           rankrun_restart_count(job), getenv("MASTER_PORT"));
}

static void act_complain(const char *value)
{
    fprintf(stderr, "%s\n", value);
}

static void act_exit(const char *value)
{
    _exit(number_in(value));
}

static void act_raise(const char *value)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(number_in(value), SIG_DFL);
    raise(number_in(value));
}

static void act_signal_launcher(const char *value)
{
    const char *launcher = getenv("LAUNCHER_PID");
    REQUIRE(launcher && number_in(launcher) > 1 && kill(number_in(launcher), number_in(value)) == 0);
}

static void act_signal_parent(const char *value)
{
    REQUIRE(kill(getppid(), number_in(value)) == 0);
}

static void act_barrier(const char *value)
{
    for (int left = *value ? number_in(value) : 1; left > 0; left--)
        OK(rankrun_barrier(job));
}

static void act_recv(const char *value)
{
    rankrun_bundle *bundle;
    OK(rankrun_recv(job, number_in(value), -1, &bundle));
}

/* Makes progress for that many milliseconds, by heartbeats or by lines of output. */
static void act_beat(const char *value)
{
    for (int left_ms = number_in(value); left_ms > 0; left_ms -= 20) {
        OK(rankrun_heartbeat(job));
        usleep(20000);
    }
}

static void act_chat(const char *value)
{
    for (int left_ms = number_in(value); left_ms > 0; left_ms -= 20) {
        puts("working");
        usleep(20000);
    }
}

/* Writes that many KiB. */
static void act_flood(const char *value)
{
    for (int left = number_in(value); left > 0; left--)
        printf("%1023d\n", left);
}

static void act_finalize(const char *value)
{
    (void)value;
    rankrun_finalize(job);
}

static void act_read(const char *value)
{
    (void)value;
    char line[64];
    printf("rank %d read %s", rank, fgets(line, sizeof line, stdin) ? line : "nothing\n");
}

/* Reads every page of the model, and keeps it. */
static void act_touch(const char *value)
{
    (void)value;
    rankrun_bundle *model;
    OK(rankrun_model(job, &model));
    const rankrun_tensor *tensor = rankrun_bundle_at(model, 0);
    for (size_t at = 0; at < tensor->nbytes; at += 4096)
        (void)((volatile const char *)tensor->data)[at];
}

static void act_take(const char *value)
{
    (void)value;
    rankrun_bundle *model;
    OK(rankrun_model(job, &model));
    rankrun_bundle_release(model);
}

/* Prints the first weight, and adds 100 to it. */
static void act_train(const char *value)
{
    (void)value;
    static rankrun_bundle *model;
    OK(rankrun_model(job, &model));
    float *weight = rankrun_bundle_at(model, 0)->data;
    printf("attempt %d rank %d weight %g\n", rankrun_restart_count(job), rank, *weight);
    *weight += 100;
}

static rankrun_bundle *bundle_of_number(int64_t number)
{
    rankrun_bundle *made;
    OK(rankrun_bundle_create(&(rankrun_spec){"n", RANKRUN_I64, 0, NULL, &number, NULL}, 1, RANKRUN_COW, RANKRUN_CPU,
                             &made));
    return made;
}

/* It says so on stdout too, since a restart would hide the failure. */
static void require_number(const rankrun_bundle *bundle, int64_t number)
{
    if (*(int64_t *)rankrun_bundle_at(bundle, 0)->data != number) {
        puts("wrong number");
        _exit(EXIT_FAILURE);
    }
}

static void act_publish(const char *value)
{
    rankrun_bundle *bundle = bundle_of_number(number_in(value));
    if (rank == 0)
        OK(rankrun_publish(job, "number", bundle, (const char *[]){"1:clone", NULL}, RANKRUN_ON_HOST));
    OK(rankrun_lookup(job, "number", 0, -1, &bundle));
    require_number(bundle, number_in(value));
}

/* Checks the step that was kept, if any, and keeps that many more. */
static void act_keep(const char *value)
{
    int64_t step;
    rankrun_bundle *common, *own;
    OK(rankrun_restore(job, &step, &common, &own));
    if (step >= 0) {
        require_number(common, step);
        require_number(own, step + rank);
    }
    for (int left = number_in(value); left > 0; left--) {
        step++;
        OK(rankrun_keep(job, step, bundle_of_number(step), bundle_of_number(step + rank)));
    }
}

static void act_replace_model(const char *value)
{
    REQUIRE(*value ? rename(value, "model.safetensors") == 0 : unlink("model.safetensors") == 0);
}

static void act_inheritance(const char *value)
{
    (void)value;
    struct rlimit limit;
    sigset_t mask;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0 && sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
    printf("limit %ld blocked", (long)limit.rlim_cur);
    for (int number = 1; number <= SIGSYS; number++) {
        if (sigismember(&mask, number))
            printf(" %d", number);
    }
    printf(" ignored");
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction handling;
        if (sigaction(number, NULL, &handling) == 0 && handling.sa_handler == SIG_IGN)
            printf(" %d", number);
    }
    printf(".\n");
}

static void act_allocate(const char *value)
{
    static char *volatile meal;
    for (int left = number_in(value); left > 0 && (meal = malloc(1 << 20)); left--)
        memset(meal, 1, 1 << 20);
}

static void obey(char *order)
{
    static const action actions[] = {
        {"catch", act_catch},
        {"wait", act_wait},
        {"straggle", act_straggle},
        {"wrap", act_wrap},
        {"saver", act_saver},
        {"touch", act_touch},
        {"take", act_take},
        {"ignore", act_ignore},
        {"ready", act_ready},
        {"complain", act_complain},
        {"exit", act_exit},
        {"raise", act_raise},
        {"signal_launcher", act_signal_launcher},
        {"signal_parent", act_signal_parent},
        {"barrier", act_barrier},
        {"recv", act_recv},
        {"beat", act_beat},
        {"chat", act_chat},
        {"flood", act_flood},
        {"finalize", act_finalize},
        {"read", act_read},
        {"train", act_train},
        {"publish", act_publish},
        {"keep", act_keep},
        {"allocate", act_allocate},
        {"replace_model", act_replace_model},
        {"inheritance", act_inheritance},
    };
    bool is_mine = *order == ':' || *order == '@' || strtol(order, &order, 10) == rank;
    if (*order == '@')
        is_mine &= strtol(order + 1, &order, 10) == rankrun_restart_count(job);
    const char *name = order + 1, *equals = strchrnul(name, '=');
    size_t found = 0, length = (size_t)(equals - name);
    while (strncmp(actions[found].name, name, length) != 0 || actions[found].name[length] != '\0')
        REQUIRE(++found < sizeof actions / sizeof *actions);
    if (is_mine)
        actions[found].act(*equals ? equals + 1 : "");
}

int main(int argc, char **argv)
{
    OK(rankrun_init(&job));
    rank = rankrun_rank(job);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
    _exit(EXIT_SUCCESS); /* a sanitizer's checks at exit would start a process of their own */
}
