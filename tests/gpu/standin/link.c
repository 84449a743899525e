/* The link between the host and each of the stand-in's GPUs. Their state is in a file that every process maps. */
#include "standin.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S 1000000000LL

enum {
    MEETING_LIMIT_S = 60
};

static struct {
    _Atomic int64_t busy_until_ns[MAX_GPUS];
    atomic_long uploading_gpus;
} * links;

static void map_links(void)
{
    int fd = machine_open("links", O_RDWR | O_CREAT);
    links = ftruncate(fd, sizeof *links) == 0 ? mmap(NULL, sizeof *links, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                                              : MAP_FAILED;
    if (links == MAP_FAILED)
        violation("STANDIN_DIR cannot hold the state of the links");
    close(fd);
}

static void need_links(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_links);
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t link_book_ns(int gpu, size_t size_bytes)
{
    long mb_per_s = setting("STANDIN_LINK_MB_PER_S", 0);
    if (mb_per_s == 0)
        return 0;
    need_links();
    int64_t ready_ns = now_ns() + 1000 * setting("STANDIN_LATENCY_US", 0), busy_ns = links->busy_until_ns[gpu], end_ns;
    do
        end_ns = (busy_ns > ready_ns ? busy_ns : ready_ns) + (int64_t)size_bytes * 1000 / mb_per_s;
    while (!atomic_compare_exchange_weak(&links->busy_until_ns[gpu], &busy_ns, end_ns));
    return end_ns;
}

void link_wait_until(int64_t time_ns)
{
    while (now_ns() < time_ns)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){time_ns / NS_PER_S, time_ns % NS_PER_S},
                        NULL);
}

void link_meet(int gpu)
{
    long meeting = setting("STANDIN_MEETING_GPUS", 0);
    if (!(meeting >> gpu & 1))
        return;
    need_links();
    links->uploading_gpus |= 1L << gpu;
    for (int64_t limit_ns = now_ns() + MEETING_LIMIT_S * NS_PER_S; links->uploading_gpus != meeting; usleep(1000))
        if (now_ns() > limit_ns)
            violation("GPU %d was fed, and the others were not", gpu);
}
