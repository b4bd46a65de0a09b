/* Holds what stallscope and its doubles assume against NVIDIA's own headers. It is linked with the
 * NVML double, calls that through the real declarations, and exits with 0 if the answers fit.
 */

#include <assert.h>
#include <cuda.h>
#include <cufile.h>
#include <nvml.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(CUfileIOParams_t) == 64, "a batch's items");
_Static_assert(offsetof(CUfileIOParams_t, u.batch.size) == 32, "their size");
_Static_assert(offsetof(CUfileIOParams_t, opcode) == 48 && CUFILE_READ == 0, "their direction");

#define HAS_ARGUMENTS(function, result, ...) \
    _Static_assert(__builtin_types_compatible_p(typeof(function), result(__VA_ARGS__)), #function)

HAS_ARGUMENTS(cuMemcpyHtoDAsync, CUresult, CUdeviceptr, const void *, size_t, CUstream);
HAS_ARGUMENTS(cuMemcpyDtoHAsync, CUresult, void *, CUdeviceptr, size_t, CUstream);
HAS_ARGUMENTS(cuMemcpyAsync, CUresult, CUdeviceptr, CUdeviceptr, size_t, CUstream);
HAS_ARGUMENTS(cuMemcpyBatchAsync, CUresult, CUdeviceptr *, CUdeviceptr *, size_t *, size_t,
              CUmemcpyAttributes *, size_t *, size_t, CUstream);
HAS_ARGUMENTS(cuFileRead, ssize_t, CUfileHandle_t, void *, size_t, off_t, off_t);
HAS_ARGUMENTS(cuFileBatchIOSubmit, CUfileError_t, CUfileBatchHandle_t, unsigned, CUfileIOParams_t *, unsigned);

#define SUCCEEDS(call) assert((call) == NVML_SUCCESS)

/* The scenario has two GPUs. The second is always busy, and its holder is this program's parent. */
int main(void) {
    unsigned count, kilobytes;
    nvmlDevice_t gpu;
    char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    SUCCEEDS(nvmlInit());
    SUCCEEDS(nvmlDeviceGetCount(&count));
    assert(count == 2);
    SUCCEEDS(nvmlDeviceGetHandleByIndex(1, &gpu));
    SUCCEEDS(nvmlDeviceGetName(gpu, text, sizeof text));
    assert(strcmp(text, "Simulated GPU") == 0);
    SUCCEEDS(nvmlDeviceGetUUID(gpu, text, sizeof text));
    assert(strlen(text) == 40);

    nvmlUtilization_t rates;
    SUCCEEDS(nvmlDeviceGetUtilizationRates(gpu, &rates));
    assert(rates.gpu == 100 && rates.memory == 50);
    nvmlValueType_t type;
    nvmlSample_t samples[128];
    count = 128;
    SUCCEEDS(nvmlDeviceGetSamples(gpu, NVML_GPU_UTILIZATION_SAMPLES, 0, &type, &count, samples));
    assert(type == NVML_VALUE_TYPE_UNSIGNED_INT && count > 2 && samples[2].sampleValue.uiVal == 100);
    assert(samples[2].timeStamp - samples[1].timeStamp - 160000 < 10000);

    nvmlProcessInfo_t holders[4];
    count = 4;
    SUCCEEDS(nvmlDeviceGetComputeRunningProcesses(gpu, &count, holders));
    assert(count == 1 && holders[0].pid == (unsigned)getppid() && holders[0].usedGpuMemory == 1234);
    assert(holders[0].gpuInstanceId == ~0u);
    SUCCEEDS(nvmlDeviceGetMPSComputeRunningProcesses(gpu, &count, holders));
    assert(count == 0);
    assert(nvmlDeviceGetProcessUtilization(gpu, NULL, &count, 0) == NVML_ERROR_NOT_FOUND);
    SUCCEEDS(nvmlDeviceGetPcieThroughput(gpu, NVML_PCIE_UTIL_RX_BYTES, &kilobytes));
    assert(kilobytes == 1 << 20);
    unsigned long long reasons;
    SUCCEEDS(nvmlDeviceGetCurrentClocksThrottleReasons(gpu, &reasons));
    assert(reasons == nvmlClocksThrottleReasonSwPowerCap);

    nvmlGpmSupport_t support = {.version = NVML_GPM_SUPPORT_VERSION};
    SUCCEEDS(nvmlGpmQueryDeviceSupport(gpu, &support));
    assert(support.isSupportedDevice);
    nvmlGpmMetricsGet_t request = {.version = NVML_GPM_METRICS_GET_VERSION, .numMetrics = 2};
    request.metrics[0].metricId = NVML_GPM_METRIC_SM_UTIL;
    request.metrics[1].metricId = NVML_GPM_METRIC_PCIE_RX_PER_SEC;
    SUCCEEDS(nvmlGpmSampleAlloc(&request.sample1));
    SUCCEEDS(nvmlGpmSampleAlloc(&request.sample2));
    SUCCEEDS(nvmlGpmSampleGet(gpu, request.sample1));
    SUCCEEDS(nvmlGpmMigSampleGet(gpu, 0, request.sample2));
    SUCCEEDS(nvmlGpmMetricsGet(&request));
    assert(request.metrics[0].value == 80 && request.metrics[1].value == 1024);
    SUCCEEDS(nvmlGpmSampleFree(request.sample1));
    return nvmlShutdown();
}
