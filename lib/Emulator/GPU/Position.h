// Models that tell a thread where it is in the launch. Both vendors have them,
// under patterns whose first group is the axis: x, y or z.

#ifndef BFP_EMULATOR_GPU_POSITION_H
#define BFP_EMULATOR_GPU_POSITION_H

#include "Emulator/GPU/Workgroup.h"

namespace mlir::bfp::emulator {

template <typename Getter>
Model makeAxisReader(Groups groups, Getter get) {
  return Model([=, axis = groups[1].front() - 'x'](Thread &thread) {
    thread.setResult(get(thread)[axis]);
  });
}

inline Model bindThreadId(Groups groups) {
  return makeAxisReader(groups, [](Thread &thread) {
    return unflatten(thread.index, thread.workgroup.launch.options.workgroup);
  });
}

inline Model bindWorkgroupSize(Groups groups) {
  return makeAxisReader(groups, [](Thread &thread) {
    return thread.workgroup.launch.options.workgroup;
  });
}

inline Model bindWorkgroupId(Groups groups) {
  return makeAxisReader(groups,
                        [](Thread &thread) { return thread.workgroup.id; });
}

inline Model bindGridSize(Groups groups) {
  return makeAxisReader(groups, [](Thread &thread) {
    return thread.workgroup.launch.options.grid;
  });
}

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_POSITION_H
