// The names by which tactics pass element types to kernel templates, and how a kernel's parameter
// types reach its cubin. Whoever includes this has defined the four small floats.
#pragma once

namespace opweld {

using boolean = bool;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using f32 = float;
using f64 = double;

// One integer for each axis. A tactic passes a Shape for it.
struct Extents {
  i64 values[8];
  __device__ i64 operator[](int axis) const { return values[axis]; }
};

// Where a kernel reports a bad input. A tactic passes `fault(message)` for a pointer to it.
struct alignas(16) Fault {
  i64 raised;
  i64 value;

  // One store, so that the value goes with the number of its message.
  __device__ void raise(i64 seen, i64 number = 0) {
    asm volatile("st.volatile.v2.s64 [%0], {%1, %2};" ::"l"(this), "l"(number + 1), "l"(seen));
  }
};

// Call before touching memory in a kernel whose launch has `overlap_previous()`.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel, if its launch has `overlap_previous()`, run up to its wait.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A type's code is 1 + its DType, or 0 for any other; a pointer adds 128 to its pointee's.
template <class T>
constexpr u8 type_code = 0;
template <class T>
constexpr u8 type_code<const T> = type_code<T>;
template <class T>
constexpr u8 type_code<T*> = 128 + (type_code<T> < 128 ? type_code<T> : 0);
template <>
constexpr u8 type_code<bool> = 1;
template <>
constexpr u8 type_code<i8> = 2;
template <>
constexpr u8 type_code<char> = 2;
template <>
constexpr u8 type_code<i16> = 3;
template <>
constexpr u8 type_code<i32> = 4;
template <>
constexpr u8 type_code<i64> = 5;
template <>
constexpr u8 type_code<long long> = 5;
template <>
constexpr u8 type_code<u8> = 6;
template <>
constexpr u8 type_code<u16> = 7;
template <>
constexpr u8 type_code<u32> = 8;
template <>
constexpr u8 type_code<u64> = 9;
template <>
constexpr u8 type_code<unsigned long long> = 9;
template <>
constexpr u8 type_code<f16> = 10;
template <>
constexpr u8 type_code<bf16> = 11;
template <>
constexpr u8 type_code<f32> = 12;
template <>
constexpr u8 type_code<f64> = 13;
template <>
constexpr u8 type_code<f8e4m3> = 14;
template <>
constexpr u8 type_code<f8e5m2> = 15;

// The last byte keeps the variable out of the cubin's zero-filled, unstored section.
template <class Kernel>
struct ParameterCodes;
template <class... Parameters>
struct ParameterCodes<void (*)(Parameters...)> {
  u8 codes[sizeof...(Parameters) + 1] = {type_code<Parameters>..., 255};
};

}  // namespace opweld
