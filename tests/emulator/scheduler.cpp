// Runs a launch on the calling thread, with a fiber for each CUDA thread.
//
// A lane, a warp and a block each run as far as they can before the next one starts. That is the
// schedule under which a missing barrier does the most harm, and it repeats exactly.
#include "scheduler.h"

#include <execinfo.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <vector>

// Pushes the registers that a call must keep, and pops them from another stack. Unlike swapcontext, it
// makes no system call.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
#if defined(__x86_64__)
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
asm(R"(.pushsection .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
// It enters with a null link register, at which a backtrace of a new fiber ends.
asm(R"(.pushsection .text
.balign 4
switch_stack:
  sub sp, sp, 160
  stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]; stp x25, x26, [sp, 48]
  stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp; str x2, [x0]; mov sp, x1
  ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]
  ldp x27, x28, [sp, 64]; ldp x29, x2, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  add sp, sp, 160
  mov x30, xzr
  ret x2
.popsection)");
#else
#error "the emulator needs x86-64 or aarch64"
#endif

namespace emulator {

// device.py mirrors these two.
struct Launch {
  const Kernel* kernel;
  const void* arguments;
  Word blocks, threads, shared_bytes;
  // How many consecutive blocks are alive at once, and can wait for each other.
  Word gang;
  Word cooperative, backwards, poison, milliseconds;
  // The dynamic shared memory of each block of a gang.
  unsigned char** shared;
};

struct Failure {
  char message[256];
  void* frames[32];
};

Index thread_index, block_index, block_size, grid_size;
unsigned char* dynamic_shared;
Word lane_values[WARP_SIZE];

namespace {

constexpr size_t STACK_BYTES = 256 << 10;

// Where a thread, or all threads of a scope, stopped.
struct Stop {
  Scope scope;
  int line;
  Word value;
};

struct Fiber {
  char* stack_top;
  void* stack;
  Stop stop;
};

// All state is static, as a failure jumps out past any destructor. The caller runs one launch at a time.
Launch launch;
Failure* failure;
sigjmp_buf escape;
std::vector<Fiber> fibers;
std::vector<char> parked_shared;
Fiber* running;
void* scheduler_stack;
thread_local bool launching;

unsigned in_order(unsigned step, unsigned count) { return launch.backwards ? count - 1 - step : step; }

void fiber_main() {
  launch.kernel->call(launch.arguments);
  wait(Scope::returned, 0);
}

void add_fiber() {
  void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, getpagesize(), PROT_NONE)) fail("too many threads to emulate");
  // Staggered, or the stacks would compete for the same cache sets.
  fibers.push_back({(char*)stack + STACK_BYTES - fibers.size() % 61 * 320});
}

void restart(Fiber& fiber) {
  void** frame = (void**)fiber.stack_top - FRAME_WORDS;
  memset(frame, 0, FRAME_WORDS * sizeof(void*));
  frame[RETURN_WORD] = (void*)fiber_main;
  fiber.stack = frame;
  fiber.stop = {};
}

void describe(const Stop& stop, char (&text)[64]) {
  const char* scopes[] = {"warp", "block", "cluster", "grid"};
  if (stop.scope == Scope::returned) strcpy(text, "has returned");
  else snprintf(text, sizeof text, "waits for its %s at line %d", scopes[int(stop.scope)], stop.line);
}

[[noreturn]] void fail_as_divergent(const char* member, const Stop& one, const Stop& other) {
  char first[64], second[64];
  describe(one, first);
  describe(other, second);
  fail("divergent barrier: one %s %s, and another %s", member, first, second);
}

void join(Stop& all, const Stop& one, bool is_first, const char* member) {
  if (is_first) all = one;
  else if (one.scope != all.scope || one.line != all.line) fail_as_divergent(member, all, one);
  else all.value |= one.value;
}

Stop run_warp(Fiber* block, unsigned first) {
  const unsigned count = launch.threads - first < WARP_SIZE ? launch.threads - first : WARP_SIZE;
  Fiber* lanes = block + first;
  for (Stop all{};;) {
    for (unsigned step = 0; step < count; ++step) {
      thread_index.x = first + in_order(step, count);
      running = block + thread_index.x;
      switch_stack(&scheduler_stack, running->stack);
      join(all, running->stop, step == 0, "lane");
    }
    if (all.scope != Scope::warp) return all;
    if (count < WARP_SIZE) fail("the full mask at line %d, in a warp of %u lanes", all.line, count);
    for (unsigned lane = 0; lane < count; ++lane) {
      lane_values[lane] = lanes[lane].stop.value;
      lanes[lane].stop.value = all.value;
    }
  }
}

Stop run_block(Fiber* block) {
  const unsigned warps = (launch.threads + WARP_SIZE - 1) / WARP_SIZE;
  for (;;) {
    Stop all{Scope::returned};
    for (unsigned step = 0; step < warps; ++step) {
      const unsigned first = in_order(step, warps) * WARP_SIZE;
      // Barriers do not wait for a warp that has returned.
      if (block[first].stop.scope == Scope::returned) continue;
      const Stop stop = run_warp(block, first);
      if (stop.scope != Scope::returned) join(all, stop, all.scope == Scope::returned, "warp");
    }
    if (all.scope != Scope::block) return all;
    for (unsigned thread = 0; thread < launch.threads; ++thread) block[thread].stop.value = all.value;
  }
}

void run_gang(unsigned first_block) {
  char* const live_shared = launch.kernel->static_shared;
  const size_t static_bytes = launch.kernel->static_shared_end - live_shared;
  parked_shared.assign(launch.gang * static_bytes, launch.poison);
  for (unsigned rank = 0; rank < launch.gang; ++rank) memset(launch.shared[rank], launch.poison, launch.shared_bytes);
  for (size_t i = 0; i < launch.gang * launch.threads; ++i) restart(fibers[i]);

  for (Stop all{}; all.scope != Scope::returned;) {
    for (unsigned step = 0; step < launch.gang; ++step) {
      const unsigned rank = in_order(step, launch.gang);
      char* const parked = parked_shared.data() + rank * static_bytes;
      block_index.x = first_block + rank;
      dynamic_shared = launch.shared[rank];
      memcpy(live_shared, parked, static_bytes);
      join(all, run_block(&fibers[rank * launch.threads]), step == 0, "block");
      memcpy(parked, live_shared, static_bytes);
    }
    if (all.scope == Scope::grid && !launch.cooperative) fail("sync_grid in a launch that is not cooperative");
    if (all.scope == Scope::cluster && launch.cooperative) fail("sync_cluster in a cooperative launch");
  }
}

void run_grid() {
  block_size = {unsigned(launch.threads), 1, 1};
  grid_size = {unsigned(launch.blocks), 1, 1};
  while (fibers.size() < launch.gang * launch.threads) add_fiber();
  const unsigned gangs = launch.blocks / launch.gang;
  for (unsigned step = 0; step < gangs; ++step) run_gang(in_order(step, gangs) * launch.gang);
}

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGVTALRM};
struct sigaction previous_actions[NSIG];

void on_signal(int number, siginfo_t* info, void*) {
  // Another thread's crash repeats on return, and then reaches the handler that it would have had.
  if (!launching) sigaction(number, &previous_actions[number], nullptr);
  else if (number == SIGVTALRM) fail("still running after %llu ms", launch.milliseconds);
  else if (number == SIGFPE) fail("integer division by zero");
  else fail("out-of-bounds access at %p", info->si_addr);
}

// While one is alive, a crash or an endless loop on this thread is a failure of the launch.
class Traps {
  stack_t previous_stack;
  timer_t timer;

 public:
  Traps() {
    static char handler_stack[1 << 17];
    const stack_t stack = {handler_stack, 0, sizeof handler_stack};
    sigaltstack(&stack, &previous_stack);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : SIGNALS) sigaction(number, &action, &previous_actions[number]);
    launching = true;

    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGVTALRM;
    event._sigev_un._tid = gettid();
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    const itimerspec limit = {{}, {time_t(launch.milliseconds / 1000), long(launch.milliseconds % 1000 * 1000000)}};
    timer_settime(timer, 0, &limit, nullptr);
  }

  ~Traps() {
    timer_delete(timer);
    launching = false;
    for (int number : SIGNALS) sigaction(number, &previous_actions[number], nullptr);
    sigaltstack(&previous_stack, nullptr);
  }
};

}  // namespace

Word wait(Scope scope, int line, Word value) {
  running->stop = {scope, line, value};
  switch_stack(&running->stack, scheduler_stack);
  return running->stop.value;
}

void fail(const char* format, ...) {
  char* text = failure->message;
  const int used = sprintf(text, "block %u, thread %u: ", block_index.x, thread_index.x);
  va_list values;
  va_start(values, format);
  vsnprintf(text + used, sizeof failure->message - used, format, values);
  va_end(values);
  backtrace(failure->frames, sizeof failure->frames / sizeof(void*));
  siglongjmp(escape, 1);
}

float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                    : ldexpf(fraction, -24);
  return bits >> 15 ? -size : size;
}

unsigned short float_to_half(float value) {
  if (isnan(value)) return 0x7fff;
  const int sign = signbit(value) ? 0x8000 : 0;
  const float size = fabsf(value);
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  // The leading bit, and a carry from rounding, add to the exponent's field.
  return sign | (((exponent + 14) << 10) + lrintf(ldexpf(size, 10 - exponent)));
}

// Leaves `result` zeroed unless the launch fails.
extern "C" void emulator_launch(const Launch* request, Failure* result) {
  launch = *request;
  failure = result;
  Traps traps;
  if (!sigsetjmp(escape, true)) run_grid();
}

// The compiler's sanitizers call these, in place of their own library.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void* address) { fail("misaligned access at %p", address); }
extern "C" void __ubsan_handle_out_of_bounds(void*, long index) { fail("out-of-bounds array index %ld", index); }

}  // namespace emulator
