/* A rank that tells where it runs and where its tensors' pages are.
 *
 *   rank_placement              prints "rank R: CPUs LIST, node N, threads T"; the node is -1 with no memory policy
 *   rank_placement model FILE   writes a model with one 16 MiB tensor named after each policy; needs no launcher
 *   rank_placement openmp       loads GNU OpenMP before it joins, then prints "rank R: OpenMP has T"
 *   rank_placement pages        writes to its cow tensors, then prints "rank R NAME: P0 P1", the percentage of each
 *                               tensor's pages on nodes 0 and 1
 */
#include <dlfcn.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rankrun.h>

enum {
    NODE_BITS = 1024,
    WORD_BITS = 8 * sizeof(unsigned long)
};

static int fail(void)
{
    fprintf(stderr, "%s\n", rankrun_last_error());
    return 1;
}

static int preferred_node(void)
{
    int mode;
    unsigned long nodes[NODE_BITS / WORD_BITS];
    if (syscall(SYS_get_mempolicy, &mode, nodes, NODE_BITS + 1, NULL, 0) < 0 || mode != MPOL_PREFERRED)
        return -1;
    for (int node = 0; node < NODE_BITS; node++)
        if (nodes[node / WORD_BITS] >> (node % WORD_BITS) & 1)
            return node;
    return -1;
}

static int print_binding(const rankrun_job *job)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return 1;
    printf("rank %d: CPUs", rankrun_rank(job));
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            printf(" %zu", cpu);
    const char *threads = getenv("OMP_NUM_THREADS");
    printf(", node %d, threads %s\n", preferred_node(), threads ? threads : "unset");
    return 0;
}

static int write_model(const char *path)
{
    static const int64_t shape[] = {16 << 20};
    static const char *const names[] = {"clone", "cow", "readonly", "shared"};
    rankrun_spec specs[4];
    for (size_t i = 0; i < 4; i++)
        specs[i] = (rankrun_spec){.name = names[i], .dtype = RANKRUN_U8, .ndim = 1, .shape = shape};
    rankrun_bundle *model;
    if (rankrun_bundle_create(specs, 4, RANKRUN_CLONE, RANKRUN_CPU, &model) != RANKRUN_OK)
        return fail();
    int status = rankrun_bundle_save(model, path) == RANKRUN_OK ? 0 : fail();
    rankrun_bundle_release(model);
    return status;
}

static void print_tensor_pages(const rankrun_job *job, const rankrun_tensor *tensor)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), page_count = tensor->nbytes / page_bytes, on_node[2] = {0};
    for (size_t page = 0; page < page_count; page++) {
        char *byte = (char *)tensor->data + page * page_bytes;
        if (tensor->policy == RANKRUN_COW)
            *byte = 1;
        int node;
        if (syscall(SYS_get_mempolicy, &node, NULL, 0, byte, MPOL_F_NODE | MPOL_F_ADDR) == 0 && node < 2)
            on_node[node]++;
    }
    printf("rank %d %s: %.0f %.0f\n", rankrun_rank(job), tensor->name, 100.0 * (double)on_node[0] / (double)page_count,
           100.0 * (double)on_node[1] / (double)page_count);
}

static int print_pages(rankrun_job *job)
{
    rankrun_bundle *model;
    if (rankrun_model(job, &model) != RANKRUN_OK)
        return fail();
    for (size_t i = 0; i < rankrun_bundle_count(model); i++)
        print_tensor_pages(job, rankrun_bundle_at(model, i));
    rankrun_bundle_release(model);
    return 0;
}

static int print_openmp_threads(void)
{
    void *openmp = dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL);
    rankrun_job *job;
    if (rankrun_init(&job) != RANKRUN_OK)
        return fail();
    int (*count_threads)(void);
    *(void **)&count_threads = openmp ? dlsym(openmp, "omp_get_max_threads") : NULL;
    if (count_threads)
        printf("rank %d: OpenMP has %d\n", rankrun_rank(job), count_threads());
    rankrun_finalize(job);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "model") == 0)
        return write_model(argv[2]);
    if (argc == 2 && strcmp(argv[1], "openmp") == 0)
        return print_openmp_threads();
    rankrun_job *job;
    if (rankrun_init(&job) != RANKRUN_OK)
        return fail();
    int status = argc == 2 && strcmp(argv[1], "pages") == 0 ? print_pages(job) : print_binding(job);
    rankrun_finalize(job);
    return status;
}
