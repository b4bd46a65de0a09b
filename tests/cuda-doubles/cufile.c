/* A stand-in for libcufile. It makes the ioctls of nvidia-fs, which `slow-fs` answers. */

#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/types.h>

struct handle {
    int file;
    /* What stands in for the device of nvidia-fs. */
    int device;
    /* Called in each read, where the real library can throw a C++ exception. */
    void (*may_throw)(void);
};

struct __attribute__((packed, aligned(8))) request {
    uint64_t buffer, offset, size, fence, result;
    char inode[32];
    int file;
    char flags[4];
};

static ssize_t transfer(struct handle *handle, int number, size_t size) {
    if (!handle) return -1;
    if (handle->may_throw) handle->may_throw();
    struct request request = {.size = size, .file = handle->file};
    return ioctl(handle->device, _IOW('t', number, int), &request) == 0 ? (ssize_t)size : -1;
}

ssize_t cuFileRead(struct handle *handle, void *buffer, size_t size) { return transfer(handle, 2, size); }
ssize_t cuFileWrite(struct handle *handle, void *buffer, size_t size) { return transfer(handle, 4, size); }
int64_t cuFileReadAsync(struct handle *handle, void *buffer, size_t *size) { return 0; }
int64_t cuFileBatchIOSubmit(void *batch, unsigned count, void *requests) { return 0; }
