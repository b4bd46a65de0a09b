/* In C because CUDA's synchronize spins without Python's lock, which loader threads need. */

#include <time.h>

void spin_until(long long end_ns) {
    struct timespec now;
    do {
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while (now.tv_sec * 1000000000LL + now.tv_nsec < end_ns);
}
