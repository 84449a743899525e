/* Drives a target with libFuzzer. At its start it writes the files "corpus/seed-N" and "dictionary" in the current
 * folder, for libFuzzer to read. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static FILE *dictionary;

void fuzz_add_seed(fuzz_bytes seed)
{
    static int count;
    char path[64];
    snprintf(path, sizeof path, "corpus/seed-%d", count++);
    FILE *file = fopen(path, "we");
    fuzz_require(file && fwrite(seed.data, 1, seed.size_bytes, file) == seed.size_bytes && fclose(file) == 0, path);
}

void fuzz_add_word(fuzz_bytes word)
{
    fputc('"', dictionary);
    for (size_t i = 0; i < word.size_bytes; i++)
        fprintf(dictionary, "\\x%02x", (unsigned char)word.data[i]);
    fputs("\"\n", dictionary);
}

void fuzz_fail(const char *file, int line, const char *condition, const char *detail)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n%s\n", file, line, condition, detail);
    abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    mkdir("corpus", 0777);
    dictionary = fopen("dictionary", "we");
    fuzz_require(dictionary, "cannot write in the current folder");
    fuzz_add_word(fuzz_text(FUZZ_BREAK));
    fuzz_prime();
    fuzz_require(fclose(dictionary) == 0, "cannot write the dictionary");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    fuzz_try((fuzz_bytes){(const char *)data, size_bytes});
    return 0;
}
