// One translation unit, because parsing libtorch's headers is most of the compile time.
#include "generated/ffi.inc"

#include "allocator.cc"
#include "call.cc"
#include "device.cc"
#include "dispatch.cc"
#include "engine.cc"
#include "rerun.cc"
#include "tensor.cc"
// It uses the nodes of rerun.cc.
#include "edge.cc"
