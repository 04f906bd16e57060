// One translation unit, because parsing libtorch's headers is most of the compile time.
#include "simulated/src/lib.rs.h"

#include "machine.cc"

#include "backend.cc"
#include "kernels.cc"

#include "extensions.cc"
