/* A stand-in for libcuda with one asynchronous stream. It has never been compared with a real GPU.
 *
 * A kernel's handle is its length in nanoseconds. No bytes are really copied. The kernels are logged
 * for the NVML double, whose simulation.rs describes the files.
 */

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { QUEUE_DEPTH = 1024, MOST_RANKS = 64, LOG_EVERY_NS = 1000000, COLLECTIVE_NS = 200000 };
enum { PAGEABLE_BYTES_PER_NS = 6, PINNED_BYTES_PER_NS = 24, DIGITS = 19 };

/* In a file that all ranks map. */
struct group {
    atomic_long arrivals, finished;
    int64_t ended_ns, arrived_ns[MOST_RANKS], logged_at[MOST_RANKS];
};

static int kernel_log = -1, spin_logs[MOST_RANKS], rank, rank_count;
static int64_t drained_ns, queue[QUEUE_DEPTH], launches, unlogged_ns, unlogged_from_ns, collectives;
static int has_open_collective;
static struct group *group;
static char *pinned, *pinned_end;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* It yields, as CUDA does when there are more ranks than CPUs. */
static void spin_until(int64_t end_ns) {
    while (now_ns() < end_ns) sched_yield();
}

static int open_in_folder(const char *name, int number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d", getenv("NVML_DOUBLE_DIR"), name, number);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
}

static void log_kernels(void) {
    if (unlogged_ns != 0) dprintf(kernel_log, "%ld %ld\n", drained_ns - unlogged_ns, drained_ns);
    unlogged_ns = 0;
}

/* A collective's end is only known once all ranks have called it, so the next call waits for that. */
static int64_t next_start_ns(void) {
    if (has_open_collective) {
        while (group->finished < collectives) sched_yield();
        drained_ns = group->ended_ns;
        has_open_collective = 0;
    }
    int64_t now = now_ns();
    return now > drained_ns ? now : drained_ns;
}

static int synchronize(void) {
    log_kernels();
    spin_until(next_start_ns());
    return 0;
}

static int launch(int64_t length_ns) {
    int64_t *end_ns = &queue[launches++ % QUEUE_DEPTH];
    spin_until(*end_ns);
    int64_t start_ns = next_start_ns();
    if (unlogged_ns == 0) unlogged_from_ns = start_ns;
    *end_ns = drained_ns = start_ns + length_ns;
    unlogged_ns += length_ns;
    if (drained_ns - unlogged_from_ns >= LOG_EVERY_NS) log_kernels();
    return 0;
}

static int copy(const void *host, size_t bytes) {
    int is_pinned = (char *)host >= pinned && (char *)host < pinned_end;
    log_kernels();
    drained_ns = next_start_ns() + bytes / (is_pinned ? PINNED_BYTES_PER_NS : PAGEABLE_BYTES_PER_NS);
    return is_pinned ? 0 : synchronize();
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    char name[32];
    snprintf(name, sizeof name, "context-%d", device);
    dprintf(open_in_folder(name, getpid()), "%ld", 30L << 30);
    kernel_log = open_in_folder("busy", device);
    lseek(kernel_log, 0, SEEK_END);
    return 0;
}

int cuMemAlloc_v2(void **pointer, size_t bytes) {
    *pointer = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return 0;
}

/* Only the latest counts as pinned. */
int cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    *pointer = pinned = calloc(1, bytes);
    pinned_end = pinned + bytes;
    return 0;
}

int cuLaunchKernel(int64_t kernel) { return launch(kernel); }
int cuLaunchKernel_ptsz(int64_t kernel) { return launch(kernel); }
int cuLaunchKernelEx(const void *configuration, int64_t kernel) { return launch(kernel); }
int cuGraphLaunch(int64_t graph, void *stream) { return launch(graph); }

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) { return copy(from, bytes); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) { return copy(to, bytes); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return copy(from, bytes) + synchronize(); }
int cuMemcpyAsync(void *to, const void *from, size_t bytes) { return copy(from, bytes); }

int cuMemcpyBatchAsync_v2(void **to, void **from, size_t *sizes, size_t count) {
    for (size_t index = 0; index < count; index++) copy(from[index], sizes[index]);
    return 0;
}

int cuStreamSynchronize(void *stream) { return synchronize(); }
int cuEventSynchronize(void *event) { return synchronize(); }
int cuCtxSynchronize(void) { return synchronize(); }

/* For the double of NCCL. Rank N has GPU N. */
void double_join(int own, int count) {
    int file = open_in_folder("group", 0);
    if (ftruncate(file, sizeof *group) != 0) abort();
    group = mmap(NULL, sizeof *group, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    rank = own;
    rank_count = count;
    for (int other = 0; other < count; other++) spin_logs[other] = open_in_folder("spin", other);
}

/* Each rank logs a kernel without an end, and the last to arrive fills in the end for all. */
void double_collective(void) {
    log_kernels();
    group->arrived_ns[rank] = next_start_ns();
    group->logged_at[rank] = lseek(spin_logs[rank], 0, SEEK_END);
    dprintf(spin_logs[rank], "%0*ld %ld\n", DIGITS, group->arrived_ns[rank], INT64_MAX);
    has_open_collective = 1;
    if (++group->arrivals != ++collectives * rank_count) return;
    int64_t last_ns = 0;
    for (int other = 0; other < rank_count; other++)
        if (group->arrived_ns[other] > last_ns) last_ns = group->arrived_ns[other];
    group->ended_ns = last_ns + COLLECTIVE_NS;
    char end[32];
    snprintf(end, sizeof end, "%0*ld", DIGITS, group->ended_ns);
    for (int other = 0; other < rank_count; other++)
        if (pwrite(spin_logs[other], end, DIGITS, group->logged_at[other] + DIGITS + 1) < 0) abort();
    group->finished = collectives;
}
