// Kernels: registered, described and counted, but never run.
#include <pthread.h>

#include "address_map.h"
#include "virtual.h"

long traincast_kernel_launches;

typedef struct {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t body_bytes;
} FatBinary;
typedef struct {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t body_bytes;
  uint32_t unused[3], arch;
} FatBinaryEntry;
typedef struct {
  int magic, version;
  const FatBinary* binary;
} Module;

static AddressMap modules;  // of each kernel, by its function
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const Module* __cudaRegisterFatBinary(const Module* module) { return module; }

void __cudaRegisterFunction(const Module* module, const void* function) {
  pthread_mutex_lock(&lock);
  *value_at(&modules, (uintptr_t)function) = (uintptr_t)module;
  pthread_mutex_unlock(&lock);
}
HARMLESS(__cudaRegisterFatBinaryEnd)
HARMLESS(__cudaRegisterVar)
HARMLESS(__cudaUnregisterFatBinary)
HARMLESS(__cudaInitModule)

// CUB picks its tuning by this answer and crashes unless it names an architecture that the kernel was built for:
// the newest that the card can run, or else the oldest.
static int built_arch(const void* function) {
  pthread_mutex_lock(&lock);
  const Module* module = (const Module*)*value_at(&modules, (uintptr_t)function);
  pthread_mutex_unlock(&lock);
  const FatBinary* binary = module ? module->binary : NULL;
  if (!binary || binary->magic != 0xBA55ED50) return CARD_ARCH;
  int best = 0, oldest = INT32_MAX, card_arch = CARD_ARCH;
  const char* next = (const char*)binary + binary->header_bytes;
  for (const char* end = next + binary->body_bytes; next < end;) {
    const FatBinaryEntry* entry = (const void*)next;
    int arch = (int)entry->arch;
    if (arch <= card_arch && arch > best) best = arch;
    if (arch < oldest) oldest = arch;
    next += entry->header_bytes + entry->body_bytes;
  }
  return best ?: oldest;
}

int cudaFuncGetAttributes(void* attributes, const void* function) {
  int arch = built_arch(function);
  struct {
    size_t shared_bytes, constant_bytes, local_bytes;
    int threads, registers, ptx_arch, binary_arch, cache_mode, dynamic_shared_bytes, carve_out;
  } found = {0, 0, 0, 1024, 32, arch, arch, 0, 48 << 10, -1};
  memcpy(attributes, &found, sizeof found);
  return OK;
}

int cuFuncGetAttribute(int* value, int attribute) {
  enum { THREADS = 0, REGISTERS = 4, PTX_ARCH = 5, BINARY_ARCH = 6 };
  switch (attribute) {
    case THREADS: *value = 1024; break;
    case REGISTERS: *value = 32; break;
    case PTX_ARCH:
    case BINARY_ARCH: *value = CARD_ARCH; break;
    default: *value = 0;  // sizes of static, constant and spilled memory
  }
  return OK;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Skip function, int block_threads) {
  int by_threads = (int)setting("TRAINCAST_CARD_SM_THREADS") / (block_threads > 0 ? block_threads : 1);
  int most = (int)setting("TRAINCAST_CARD_SM_BLOCKS");
  *blocks = by_threads < most ? by_threads : most;
  return OK;
}
SAME(cudaOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor)
SAME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cuOccupancyMaxActiveBlocksPerMultiprocessor)
int cuOccupancyMaxActiveClusters(int* clusters) {
  *clusters = 1;
  return OK;
}

int __cudaPopCallConfiguration(unsigned grid[3], unsigned block[3], size_t* shared_bytes, void** stream) {
  for (int i = 0; i < 3; i++) grid[i] = block[i] = 1;
  *shared_bytes = 0, *stream = NULL;
  return OK;
}
HARMLESS(__cudaPushCallConfiguration)

int cuTensorMapEncodeTiled(void* map) {
  memset(map, 0, 128);
  return OK;
}
SAME(cuTensorMapEncodeIm2col, cuTensorMapEncodeTiled)

CREATES(__cudaGetKernel)
CREATES(cuModuleLoad)
CREATES(cuModuleLoadData)
CREATES(cuModuleLoadDataEx)
CREATES(cuModuleGetFunction)
CREATES(cudaLibraryLoadData)
CREATES(cudaLibraryGetKernel)
HARMLESS(cuModuleUnload)
HARMLESS(cudaLibraryUnload)
HARMLESS(cudaFuncSetAttribute)
HARMLESS(cudaFuncSetCacheConfig)
HARMLESS(cudaKernelSetAttributeForDevice)
HARMLESS(cuFuncSetAttribute)
HARMLESS(cuFuncSetCacheConfig)
KERNEL(__cudaLaunchKernel)
KERNEL(cudaLaunchKernel)
KERNEL(cudaLaunchKernelExC)
KERNEL(cudaLaunchCooperativeKernel)
KERNEL(cuLaunchKernel)
KERNEL(cuLaunchKernelEx)
KERNEL(cuLaunchCooperativeKernel)
