/* A rank that does what its arguments say, in order, to its standard streams.
 *
 * Each step is NAME or NAME=VALUE. With "2:" before it, only rank 2 takes it. "%" in a text is the rank's number. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <rankrun.h>

static rankrun_job *job;
static int rank;

static int number_in(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static void print(FILE *stream, const char *text)
{
    for (; *text; text++)
        fputc(*text == '%' ? '0' + rank : *text, stream);
    fflush(stream);
}

static void print_out(const char *text)
{
    print(stdout, text);
}

static void print_err(const char *text)
{
    print(stderr, text);
}

/* A line of the rank's digit, on stdout for an even rank and stderr for an odd one. It ends when all have written. */
static void print_line(const char *size_bytes)
{
    FILE *stream = rank % 2 ? stderr : stdout;
    for (int left = number_in(size_bytes); left > 0; left--)
        fputc('0' + rank, stream);
    fflush(stream);
    rankrun_barrier(job);
    print(stream, "\n");
}

static void print_every_byte(const char *times)
{
    for (int i = 0; i < 256 * number_in(times); i++)
        putchar(i % 256);
    fflush(stdout);
}

static void flood(const char *text)
{
    while (!ferror(stdout))
        fputs(text, stdout);
}

static void echo_line(const char *unused)
{
    (void)unused;
    char line[256];
    printf("rank %d read %s", rank, fgets(line, sizeof line, stdin) ? line : "nothing\n");
    fflush(stdout);
}

static void describe_streams(const char *unused)
{
    (void)unused;
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    printf("terminals: %d %d, size: %dx%d\n", isatty(STDOUT_FILENO), isatty(STDERR_FILENO), size.ws_col, size.ws_row);
    fflush(stdout);
}

/* As a line editor does. */
static void turn_echo_off(const char *unused)
{
    (void)unused;
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) == 0) {
        modes.c_lflag &= ~(tcflag_t)(ECHO | ICANON);
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
}

/* Prints the text once it is sure not to miss the signal. */
static void await_signal(int number, const char *text)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, number);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    print(stderr, text);
    sigwait(&wanted, &number);
}

static void await_resize(const char *text)
{
    await_signal(SIGWINCH, text);
}

static void await_usr1(const char *text)
{
    await_signal(SIGUSR1, text);
}

static void print_pid(const char *unused)
{
    (void)unused;
    printf("pid %d\n", getpid());
    fflush(stdout);
}

static void leave_straggler(const char *unused)
{
    (void)unused;
    if (fork() != 0)
        return;
    setsid();
    for (;;)
        pause();
}

static void barrier(const char *unused)
{
    (void)unused;
    rankrun_barrier(job);
}

static void quit(const char *status)
{
    exit(number_in(status));
}

static const struct {
    const char *name;
    void (*take)(const char *value);
} steps[] = {
    {"out", print_out},
    {"err", print_err},
    {"line", print_line},
    {"bytes", print_every_byte},
    {"flood", flood},
    {"read", echo_line},
    {"describe", describe_streams},
    {"noecho", turn_echo_off},
    {"resize", await_resize},
    {"usr1", await_usr1},
    {"pid", print_pid},
    {"straggler", leave_straggler},
    {"barrier", barrier},
    {"exit", quit},
};

static bool take_step(const char *step)
{
    if (step[0] && step[1] == ':') {
        if (number_in(step) != rank)
            return true;
        step += 2;
    }
    size_t length = strcspn(step, "=");
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (strlen(steps[i].name) == length && strncmp(step, steps[i].name, length) == 0) {
            steps[i].take(step + length + (step[length] == '='));
            return true;
        }
    }
    return false;
}

int main(int argc, char **argv)
{
    if (rankrun_init(&job) != RANKRUN_OK) {
        fprintf(stderr, "talk: %s\n", rankrun_last_error());
        return EXIT_FAILURE;
    }
    rank = rankrun_rank(job);
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    for (int i = 1; i < argc; i++) {
        if (!take_step(argv[i])) {
            fprintf(stderr, "talk: unknown step %s\n", argv[i]);
            return EXIT_FAILURE;
        }
    }
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
