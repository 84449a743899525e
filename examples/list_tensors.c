/* Prints a line for each tensor that this rank was handed: RANK NAME DTYPE [SHAPE] POLICY CRC32.
 *
 *     rankrun -n 4 --model hf:openai-community/gpt2 list_tensors
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rankrun.h>

/* crc_table[k][b] is the CRC of byte b followed by k zeros, which lets crc32() take many bytes at a time. */
enum {
    CRC_STRIDE = 8
};
static uint32_t crc_table[CRC_STRIDE][256];

static void fill_crc_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int k = 0; k < CRC_STRIDE; k++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
            crc_table[k][byte] = crc;
        }
    }
}

/* The same as Python's zlib.crc32(). */
static uint32_t crc32(const uint8_t *bytes, size_t size_bytes)
{
    uint32_t crc = UINT32_MAX;
    size_t i = 0;
    for (; i + CRC_STRIDE <= size_bytes; i += CRC_STRIDE) {
        uint64_t carried = crc;
        crc = 0;
        for (size_t k = 0; k < CRC_STRIDE; k++)
            crc ^= crc_table[CRC_STRIDE - 1 - k][bytes[i + k] ^ (uint8_t)(carried >> 8 * k)];
    }
    for (; i < size_bytes; i++)
        crc = crc >> 8 ^ crc_table[0][bytes[i] ^ (uint8_t)crc];
    return ~crc;
}

/* A name comes from a file, and may hold anything. */
static void print_name(const char *name)
{
    for (const unsigned char *byte = (const unsigned char *)name; *byte; byte++) {
        if (iscntrl(*byte))
            printf("\\x%02x", *byte);
        else
            putchar(*byte);
    }
}

static void print_tensor(int rank, const rankrun_tensor *tensor)
{
    printf("%d ", rank);
    print_name(tensor->name);
    printf(" %s [", rankrun_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->ndim; i++)
        printf("%s%" PRId64, i > 0 ? "," : "", tensor->shape[i]);
    printf("] %s ", rankrun_policy_name(tensor->policy));
    if (tensor->device == RANKRUN_CPU)
        printf("%08" PRIx32 "\n", crc32(tensor->data, tensor->nbytes));
    else
        printf("cuda:%d\n", tensor->device); /* `data` is a device pointer, which the CPU cannot read */
}

int main(void)
{
    fill_crc_table();
    rankrun_job *job;
    rankrun_bundle *model;
    if (rankrun_init(&job) != RANKRUN_OK || rankrun_model(job, &model) != RANKRUN_OK) {
        fprintf(stderr, "list_tensors: %s\n", rankrun_last_error());
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < rankrun_bundle_count(model); i++)
        print_tensor(rankrun_rank(job), rankrun_bundle_at(model, i));
    rankrun_bundle_release(model);
    rankrun_finalize(job);
    return EXIT_SUCCESS;
}
