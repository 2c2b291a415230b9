// What a kernel and the scheduler share. It includes nothing, so that kernels compile quickly.
#pragma once

#pragma GCC visibility push(default)
namespace emulator {

using Word = unsigned long long;

constexpr unsigned WARP_SIZE = 32;

// Who a thread waits for.
enum class Scope { warp, block, cluster, grid, returned };

struct Index {
  unsigned x, y, z;
};

struct Kernel {
  void (*call)(const void* arguments);
  Word argument_bytes;
  char *static_shared, *static_shared_end;
};

extern Index thread_index, block_index, block_size, grid_size;
extern unsigned char* dynamic_shared;
// The value that each lane brought to the running warp's last wait.
extern Word lane_values[WARP_SIZE];

// Returns when the whole scope has reached this line, with the OR of its values.
Word wait(Scope scope, int line, Word value = 0);
[[noreturn]] void fail(const char* format, ...);

float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);

}  // namespace emulator
#pragma GCC visibility pop
