/* What stands between a fuzz target and its two drivers: libFuzzer, and the replay that runs with the tests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct {
    const char *data;
    size_t size_bytes;
} fuzz_bytes;

/* An input may have several parts, such as a file and a command line, with this between them. */
#define FUZZ_BREAK "\n@@\n"

/* Each target has these two. */

/* Gives the driver inputs that are accepted, and words that mean something in an input. */
void fuzz_prime(void);

/* Tries one input, requires what must hold of any, and returns whether it was accepted. */
bool fuzz_try(fuzz_bytes input);

/* Each driver has these three. The first two copy what they are given. */

void fuzz_add_seed(fuzz_bytes seed);
void fuzz_add_word(fuzz_bytes word);
_Noreturn void fuzz_fail(const char *file, int line, const char *condition, const char *detail);

/* `detail` is worked out only if the condition is false. */
#define fuzz_require(condition, detail) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, detail))
#define fuzz_require_ok(call) fuzz_require((call) == RANKRUN_OK, rankrun_last_error())

/* fuzz.c has the rest. */

fuzz_bytes fuzz_text(const char *text);

/* Adds each of the words that `words` has between its spaces. */
void fuzz_add_words(const char *words);

/* Takes the next part off `rest`. Past the last, parts are empty. */
fuzz_bytes fuzz_take_part(fuzz_bytes *rest);

/* A copy with a NUL at its end, for free(). */
char *fuzz_copy(fuzz_bytes bytes);

/* Cuts the text into its first `most` lines, and returns how many there are. */
size_t fuzz_split_lines(char *text, char **lines, size_t most);

/* A file in memory. Its path is FUZZ_FOLDER and then `number`, the descriptor that it is given. */
#define FUZZ_FOLDER "/proc/self/fd/"
int fuzz_create_file(int number, fuzz_bytes content);

/* Whatever the input, a message is UTF-8 with no control character but the newline. */
void fuzz_require_text(const char *message);
