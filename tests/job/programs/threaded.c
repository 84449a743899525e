/* Uses threads before it joins the job. Each argument is the path of an OpenMP runtime, which runs a parallel region
 * before and after. With none, it starts a thread of its own. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "scenario.h"

static void count_thread(void *count)
{
    atomic_fetch_add((_Atomic int *)count, 1);
}

/* What "#pragma omp parallel" compiles to. */
static int run_parallel_region(const char *path)
{
    void *runtime = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(runtime != NULL);
    void (*start)(void (*)(void *), void *, unsigned), (*end)(void);
    *(void **)&start = dlsym(runtime, "GOMP_parallel_start");
    *(void **)&end = dlsym(runtime, "GOMP_parallel_end");
    _Atomic int count = 0;
    start(count_thread, (void *)&count, 0);
    count_thread((void *)&count);
    end();
    return count;
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    REQUIRE(argc > 1 || pthread_create(&(pthread_t){0}, NULL, idle, NULL) == 0);
    for (int i = 1; i < argc; i++)
        run_parallel_region(argv[i]);
    OK(rankrun_init(&job));
    for (int i = 1; i < argc; i++)
        printf("rank %d: %d threads\n", rankrun_rank(job), run_parallel_region(argv[i]));
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* a sanitizer would count what an old runtime was made to forget as a leak */
}
