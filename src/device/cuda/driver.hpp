// The CUDA driver's entry points.
#pragma once

#include <cuda.h>

#include "device/library.hpp"

namespace opweld {

struct Driver {
  /// As `Gpu::is_present`.
  static bool is_present();
  /// Loaded and initialised. Throws, with the reason, if there is no usable driver.
  static const Driver& get();

  /// Throws unless `result` is success; `action` completes "CUDA could not ...".
  void check(CUresult result, const char* action) const;

  Library library;
  OPWELD_IMPORT(cuInit);
  OPWELD_IMPORT(cuGetErrorString);
  OPWELD_IMPORT(cuDriverGetVersion);
  OPWELD_IMPORT(cuDeviceGet);
  OPWELD_IMPORT(cuDeviceGetCount);
  OPWELD_IMPORT(cuDeviceGetName);
  OPWELD_IMPORT(cuDeviceGetAttribute);
  OPWELD_IMPORT(cuDeviceTotalMem);
  OPWELD_IMPORT(cuDevicePrimaryCtxRetain);
  OPWELD_IMPORT(cuCtxGetCurrent);
  OPWELD_IMPORT(cuCtxGetDevice);
  OPWELD_IMPORT(cuCtxGetId);
  OPWELD_IMPORT(cuCtxPushCurrent);
  OPWELD_IMPORT(cuCtxPopCurrent);
  OPWELD_IMPORT(cuPointerGetAttribute);
  OPWELD_IMPORT(cuMemAlloc);
  OPWELD_IMPORT(cuMemFree);
  OPWELD_IMPORT(cuMemPoolCreate);
  OPWELD_IMPORT(cuMemPoolSetAttribute);
  OPWELD_IMPORT(cuMemAllocFromPoolAsync);
  OPWELD_IMPORT(cuMemFreeAsync);
  OPWELD_IMPORT(cuMemHostAlloc);
  OPWELD_IMPORT(cuMemFreeHost);
  OPWELD_IMPORT(cuMemcpyAsync);
  OPWELD_IMPORT(cuMemsetD8Async);
  OPWELD_IMPORT(cuStreamCreate);
  OPWELD_IMPORT(cuStreamDestroy);
  OPWELD_IMPORT(cuStreamSynchronize);
  OPWELD_IMPORT(cuStreamQuery);
  OPWELD_IMPORT(cuStreamBeginCapture);
  OPWELD_IMPORT(cuStreamEndCapture);
  OPWELD_IMPORT(cuStreamIsCapturing);
  OPWELD_IMPORT(cuThreadExchangeStreamCaptureMode);
  OPWELD_IMPORT(cuEventCreate);
  OPWELD_IMPORT(cuEventDestroy);
  OPWELD_IMPORT(cuEventRecord);
  OPWELD_IMPORT(cuEventSynchronize);
  OPWELD_IMPORT(cuEventElapsedTime);
  OPWELD_IMPORT(cuModuleLoadData);
  OPWELD_IMPORT(cuModuleUnload);
  OPWELD_IMPORT(cuModuleGetFunction);
  OPWELD_IMPORT(cuFuncSetAttribute);
  OPWELD_IMPORT(cuFuncGetAttribute);
  OPWELD_IMPORT(cuLaunchKernelEx);
  OPWELD_IMPORT(cuTensorMapEncodeTiled);
  OPWELD_IMPORT(cuTensorMapEncodeIm2col);
  OPWELD_IMPORT(cuGraphInstantiateWithFlags);
  OPWELD_IMPORT(cuGraphDestroy);
  OPWELD_IMPORT(cuGraphExecDestroy);
  OPWELD_IMPORT(cuGraphLaunch);
};

}  // namespace opweld
