// Stands before every program. The host defines:
//   BYTES, KIND   the size and the kind of `T`, the type that the program computes in
//   GROUP         the work-items in a group; 1 where each has a long run of its own
//   LANES         the work-items that exchange registers: 32 in an NVIDIA warp, 16 in an Intel sub-group, or 1
//   SINGLE_PASS   whether groups may wait for those that started before them
//   UNITS         the device's compute units
// and, for the programs that need them:
//   KEY_BYTES, KEY_KIND         the size and the kind of the numbers that it orders
//   KEY_MANTISSA                the bits below their exponent, if they are floats
//   WORD_BYTES, ELEMENT_WORDS   the words that its elements are made of, whatever their type
//
// A view is passed as the start of its buffer and a number of elements or words to skip, since drivers refuse other
// starts.

#define UNSIGNED 0
#define SIGNED 1
#define FLOAT 2

#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
#define BITS_1 uchar
#define BITS_2 ushort
#define BITS_4 uint
#define BITS_8 ulong
#define BITS(bytes) JOIN(BITS_, bytes)
#define Word BITS(WORD_BYTES)

#if KIND != FLOAT
#define T BITS(BYTES)
#elif BYTES == 4
#define T float
#else
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define T double
#endif

#if LANES == 16
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1), intel_reqd_sub_group_size(16)))
#define ITEM (get_sub_group_id() * 16 + get_sub_group_local_id())
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define ITEM ((uint)get_local_id(0))
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define SYNC_GROUP() barrier(CLK_LOCAL_MEM_FENCE)
#define IS_ALIGNED(pointer) ((uintptr_t)(pointer) % 16 == 0)

// Where this group's `span` elements start and end.
#define FIRST (get_group_id(0) * span)
#define END min(FIRST + span, len)

// Adds a term to a sum of many. `lost` starts as 0, and keeps what a float sum has had no room for, as in Kahan's method.
INLINE T add_compensated(T sum, T term, T* lost) {
#if KIND == FLOAT
    term += *lost;
    *lost = isfinite(sum + term) ? term - (sum + term - sum) : (T)0;
#endif
    return sum + term;
}

#ifdef KEY_BYTES
#define Key BITS(KEY_BYTES)
#define SIGN ((Key)1 << (8 * KEY_BYTES - 1))

// The bits of the number that sorts last.
#define GREATEST (KEY_KIND == UNSIGNED ? (Key)~(Key)0 : (Key)~SIGN)
#define IS_NAN(bits) (KEY_KIND == FLOAT && ((bits) & GREATEST) > GREATEST >> KEY_MANTISSA << KEY_MANTISSA)

// An unsigned integer for each pattern of bits, in the order of the numbers.
INLINE Key to_total(Key bits) {
    return bits ^ (KEY_KIND == UNSIGNED ? (Key)0 : KEY_KIND == FLOAT && (bits & SIGN) ? ~(Key)0 : SIGN);
}

// The same, but all NaNs are equal and last, and -0.0 equals 0.0.
INLINE Key to_ordered(Key bits) {
    if (KEY_KIND != FLOAT) return to_total(bits);
    return IS_NAN(bits) ? ~(Key)0 : bits & SIGN ? -bits : bits | SIGN;
}
#endif
