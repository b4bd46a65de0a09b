/* A stand-in for libnccl. A collective only enqueues, and keeps the GPU busy until all ranks arrive. */

#include <stddef.h>

/* In the double of libcuda, which has to be loaded first. */
void double_join(int rank, int count);
void double_collective(void);

static int has_joined;

/* The real one also takes an id, by value. */
int ncclCommInitRank(void **communicator, int count, int rank) {
    double_join(rank, count);
    has_joined = 1;
    return 0;
}

static int collective(void) {
    if (has_joined) double_collective();
    return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count) { return collective(); }
int ncclAllGather(const void *from, void *to, size_t count) { return collective(); }
int ncclSend(const void *from, size_t count) { return 0; }
