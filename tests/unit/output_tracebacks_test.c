/* What a rank's stderr shows of exceptions and lost peers, among whatever else it prints. */
#include <sys/wait.h>

#include "base/scoped.h"
#include "base/size.h"
#include "output/tracebacks.h"
#include "support/harness.h"

#define HEADER "Traceback (most recent call last):\n"
#define FRAME "  File \"train.py\", line 7, in <module>\n    step()\n"
#define LOST "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:4711"
#define OWN "data.BadBatch: 118 is empty"
#define RAISED(exception) HEADER FRAME exception "\n"
#define CHAIN "\nDuring handling of the above exception, another exception occurred:\n\n"

static const struct {
    const char *text;
    int wait_status;
    bool lost_peer;
    const char *exception;
} cases[] = {
    {RAISED(LOST), W_EXITCODE(1, 0), true, LOST},
    {RAISED(OWN), W_EXITCODE(1, 0), false, OWN},
    {"\r 50%|##|[rank1]: " HEADER "[rank1]:   File \"train.py\"\n[rank1]: " LOST "\n", W_EXITCODE(1, 0), true, LOST},
    {HEADER FRAME "[W1226 another thread] writes\n\033[1;35mKeyError\033[0m: 3\n", W_EXITCODE(1, 0), false,
     "KeyError: 3"},
    {RAISED(LOST) CHAIN RAISED(OWN), W_EXITCODE(1, 0), true, OWN},
    {RAISED(LOST) "retrying\n" RAISED(OWN), W_EXITCODE(1, 0), false, OWN},
    {"warning: " LOST "\n" RAISED(OWN) "warning: " LOST "\n", W_EXITCODE(1, 0), false, OWN},
    {RAISED(OWN) "Exception ignored in atexit callback: f\n" RAISED("OSError") CHAIN RAISED(LOST), W_EXITCODE(1, 0),
     false, OWN},
    {RAISED(LOST) "Exception in thread Thread-1:\n" RAISED(OWN), W_EXITCODE(1, 0), true, LOST},
    {RAISED("ConnectionResetError: Connection reset by peer") "backend: gloo\n", W_EXITCODE(2, 0), false, NULL},
    {RAISED(OWN) "  what():  NCCL error: remote process exited or there was a network error\n", SIGABRT, true, NULL},
    {"warning: " LOST "\n", SIGSEGV, false, NULL},
};

TEST_EACH(the_last_traceback_counts_however_it_arrived_and_whatever_follows, 2 * COUNT_OF(cases))
{
    const char *text = cases[_i / 2].text;
    for (int i = 0; i < 50; i++)
        text = test_format("%s - leaked %0*d\n\r%d%%", text, 40 * i, i, i);
    tracebacks seen = {0};
    for (size_t at = 0, piece_bytes = _i % 2 ? 7 : MIB, size_bytes = strlen(text); at < size_bytes; at += piece_bytes)
        tracebacks_add(&seen, text + at, size_min(piece_bytes, size_bytes - at));
    ck_assert_int_eq(tracebacks_show_lost_peer(&seen, cases[_i / 2].wait_status), cases[_i / 2].lost_peer);
    ck_assert_pstr_eq(tracebacks_exception(&seen, cases[_i / 2].wait_status), cases[_i / 2].exception);
    tracebacks_free(&seen);
}
