/* Drives a target as an ordinary test, with any compiler: its seeds, and seeded mutations of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "fuzz/fuzz.h"
#include "support/harness.h"

enum {
    LIST_CAPACITY = 512,
    INPUT_BYTES = 4096
};

typedef struct {
    fuzz_bytes items[LIST_CAPACITY];
    size_t count;
} list;

static list seeds, words;
static uint64_t state;
static char input[INPUT_BYTES];
static size_t input_bytes;

static void list_add(list *self, fuzz_bytes item)
{
    ck_assert(self->count < LIST_CAPACITY && item.size_bytes <= INPUT_BYTES);
    self->items[self->count++] = (fuzz_bytes){fuzz_copy(item), item.size_bytes};
}

void fuzz_add_seed(fuzz_bytes seed)
{
    list_add(&seeds, seed);
}

void fuzz_add_word(fuzz_bytes word)
{
    list_add(&words, word);
}

void fuzz_fail(const char *file, int line, const char *condition, const char *detail)
{
    static char shown[4 * INPUT_BYTES + 1];
    char *end = shown;
    for (size_t i = 0; i < input_bytes; i++)
        end += sprintf(end, input[i] >= ' ' && input[i] <= '~' && input[i] != '\\' ? "%c" : "\\x%02x", input[i] & 0xff);
    ck_abort_msg("%s:%d: this does not hold: %s\n%s\nThe input, for printf %%b:\n%s", file, line, condition, detail,
                 shown);
    abort();
}

static size_t below(size_t bound)
{
    return (size_t)(test_random(&state) % bound);
}

/* Puts `added` in place of that many bytes of the input, unless there is no room. */
static void splice(size_t at, size_t removed_bytes, fuzz_bytes added)
{
    removed_bytes = size_min(removed_bytes, input_bytes - at);
    if (input_bytes - removed_bytes + added.size_bytes > INPUT_BYTES)
        return;
    memmove(input + at + added.size_bytes, input + at + removed_bytes, input_bytes - at - removed_bytes);
    memcpy(input + at, added.data, added.size_bytes);
    input_bytes += added.size_bytes - removed_bytes;
}

/* Inserts or overwrites with a byte, a word or a piece of a seed; or cuts some bytes out. */
static void mutate(void)
{
    fuzz_bytes seed = seeds.items[below(seeds.count)];
    size_t start = below(seed.size_bytes);
    char byte = (char)below(256);
    const fuzz_bytes choices[] = {{&byte, 1},
                                  words.items[below(words.count)],
                                  {seed.data + start, size_min(below(40), seed.size_bytes - start)},
                                  {"", 0}};
    fuzz_bytes added = choices[below(4)];
    size_t at = below(input_bytes + 1);
    splice(at, added.size_bytes == 0 ? below(8) : below(2) * added.size_bytes, added);
}

TEST(every_seed_is_accepted)
{
    fuzz_prime();
    ck_assert_uint_gt(seeds.count, 0);
    for (size_t i = 0; i < seeds.count; i++) {
        splice(0, input_bytes, seeds.items[i]);
        fuzz_require(fuzz_try((fuzz_bytes){input, input_bytes}), rankrun_last_error());
    }
}

TEST(a_mutated_seed_is_refused_or_gives_a_sound_result)
{
    fuzz_prime();
    long rounds = test_size(2000, 200000), accepted = 0;
    for (long round = 0; round < rounds; round++) {
        splice(0, input_bytes, seeds.items[below(seeds.count)]);
        for (size_t left = 1 + below(3); left > 0; left--)
            mutate();
        accepted += fuzz_try((fuzz_bytes){input, input_bytes});
    }
    ck_assert_msg(accepted > 0 && accepted < rounds, "%ld of %ld were accepted", accepted, rounds);
}
