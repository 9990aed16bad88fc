// The instructions of sm_90 that move tiles and multiply them. Addresses of shared memory are u32.

// What a tactic passes as a TensorMap.
struct alignas(64) TensorMap {
  u64 words[16];
};

// The same place in another block of the cluster.
u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// A barrier whose phase ends once its threads have arrived, and the bytes that they expect.
struct Barrier {
  u32 address;

  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // At the same barrier in a block of the cluster.
  void arrive_in(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }
  void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// True in one lane of the warp. Unlike a test of the lane's index, it lets ptxas know that only one
// lane is active.
bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected != 0;
}

void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

#define LOAD_TILE(rank, mode) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

void load_rows(u32 to, const TensorMap& map, Barrier done, int byte, int row) {
  asm volatile(LOAD_TILE("2d", "") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(byte), "r"(row)
               : "memory");
}

void prefetch_rows(const TensorMap& map, int byte, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(byte),
               "r"(row));
}

// From a map of four axes.
void load_rows(u32 to, const TensorMap& map, Barrier done, int byte, int row, int head, int batch) {
  asm volatile(LOAD_TILE("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(byte), "r"(row), "r"(head), "r"(batch)
               : "memory");
}

// One tap of the windows whose corners start at `first`, and go on in row-major order.
void load_windows(u32 to, const TensorMap& map, Barrier done, const Pixel& first, u16 down,
                  u16 across) {
  asm volatile(
      LOAD_TILE("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(first.channel), "r"(first.column), "r"(first.row),
      "r"(first.image), "h"(across), "h"(down)
      : "memory");
}

// From a map of five axes, whole on the middle three.
void load_spans(u32 to, const TensorMap& map, Barrier done, int byte, int span) {
  asm volatile(LOAD_TILE("5d", "") " [%0], [%1, {%3, 0, 0, 0, %4}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(byte), "r"(span)
               : "memory");
}

// The same into both blocks of a cluster, each of which has its barrier count the bytes.
void share_spans(u32 to, const TensorMap& map, Barrier done, int byte, int span) {
  asm volatile(
      LOAD_TILE("5d", "") ".multicast::cluster [%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(byte), "r"(span), "h"(u16(3))
      : "memory");
}

void prefetch_spans(const TensorMap& map, int byte, int span) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, 0, 0, 0, %2}];" ::"l"(&map),
               "r"(byte), "r"(span));
}

// Four words to another block, counted by a barrier there.
template <class T>
void send(u32 to, Barrier done, u32 rank, const T* values) {
  u32 words[4];
  memcpy(words, values, sizeof words);
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(in_block(to, rank)),
      "r"(in_block(done.address, rank)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

// Describes swizzled rows of 128 bytes to a MMA. Adding 1 moves it on by 16 bytes.
u64 operand_at(u32 address) { return (address & 0x3ffff) >> 4 | u64{64} << 32 | u64{1} << 62; }

// The same for rows along the depth, whose next 128 bytes are `chunk_bytes` further on.
u64 transposed_operand_at(u32 address, u32 chunk_bytes) {
  return operand_at(address) | chunk_bytes >> 4 << 16;
}

// Lets MMAs read what this thread has written to shared memory.
void publish_operands() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// MMAs run in batches, between these two.
void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most `Left` batches are unfinished.
template <int Left>
void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Left) : "memory");
}

// Keeps the compiler from moving a use of registers into a batch of MMAs that has them.
void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }
template <class T, int N>
void pin(T (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(values[i]);
}
