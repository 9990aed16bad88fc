// A ring of stages in shared memory, which a producer warp fills and consumer warps empty.
//
//   producer:  acquire ---- copies, counted by filled() ---------------------- advance
//                 ^                           |
//              emptied()                      v
//   consumers:    '------ release ---- MMAs ---- await --------------------------- advance
//
// Each side has a Pipeline of its own, which is its place in the ring. A barrier tells only its
// next phase from this one, so `parity` flips on each lap.

extern __shared__ __align__(1024) u8 shared_memory[];

// The barriers come after the stages. From `end` on, shared memory is the kernel's own.
template <int Stages, int StageBytes>
struct Pipeline {
  static constexpr int end = Stages * StageBytes + 512;

  u32 start = shared_address(shared_memory);
  int slot = 0;
  u32 parity = 0;

  u32 stage() const { return start + slot * StageBytes; }
  Barrier filled() const { return barrier(slot); }
  Barrier emptied() const { return barrier(Stages + slot); }
  // One more barrier, of one arrival, for the kernel's own use.
  Barrier spare() const { return barrier(2 * Stages); }

  // Every thread calls it, and then synchronises. The spare barrier expects `spare_bytes`, if any.
  void initialize(int consumer_warps, int spare_bytes = 0, int producers = 1) const {
    if (threadIdx.x > 2 * Stages) return;
    barrier(threadIdx.x)
        .initialize(threadIdx.x < Stages       ? producers
                    : threadIdx.x < 2 * Stages ? consumer_warps
                                               : 1);
    if (spare_bytes > 0 && threadIdx.x == 2 * Stages) spare().arrive_and_expect(spare_bytes);
    publish_barriers();
  }

  // For the producer. On the first lap a stage is known to be empty, so `expect` is enough. It
  // may also come after the copies, and then publishes what the thread has written meanwhile.
  void expect() const { filled().arrive_and_expect(StageBytes); }
  void await_room() const { emptied().wait(parity ^ 1); }
  void acquire() const {
    await_room();
    expect();
  }

  // For the consumers. Each warp releases a stage, by the barrier that it had for it.
  void await() const { filled().wait(parity); }
  static void release(Barrier emptied) {
    if (threadIdx.x % 32 == 0) emptied.arrive();
  }

  void advance() {
    if (++slot < Stages) return;
    slot = 0;
    parity ^= 1;
  }
  void skip(int steps) {
    parity ^= (slot + steps) / Stages % 2;
    slot = (slot + steps) % Stages;
  }

 private:
  Barrier barrier(int index) const { return {start + Stages * StageBytes + 8 * index}; }
};

// The same in every lane, in a way that ptxas can see.
int warp_group() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }
bool is_producer_warp(int consumer_groups) {
  return __shfl_sync(~0u, threadIdx.x / 32, 0) == 4 * consumer_groups;
}
bool is_producer_thread(int consumer_groups) {
  return is_producer_warp(consumer_groups) && is_elected();
}

// The producer's warpgroup gives up registers, and the consumers take them (setmaxnreg).
template <int Registers>
void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Consumer groups take turns at the tensor cores.
void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
template <int Groups = 2>
void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 < Groups ? 2 + group : 1) : "memory");
}
