// Each work-item scans `span` elements, starting from its element of `carries`, or from 0 without those.
// Without a source the scan is in place.

#define T8 JOIN(T, 8)
// A block has a sum of its own, so that small floats are not lost against a large carry.
#define BLOCK 256

KERNEL void scan(global const T* source, ulong source_skip, global T* target, ulong target_skip, ulong len, ulong span,
                 uint exclusive, global const T* carries) {
    target += target_skip;
    source = source ? source + source_skip : target;
    T carry = carries ? carries[get_group_id(0)] : (T)0, lost = 0;
    const T8 zero = 0;
    for (ulong i = FIRST, last = END; i < last;) {
        ulong end = min(i + BLOCK, last);
        T8 sum = lost;
        for (; i + 8 <= end; i += 8) {
            T8 x = vload8(0, source + i);
            x += (T8)(zero.s0, x.s012, zero.s0, x.s456);
            x += (T8)(zero.s01, x.s01, zero.s01, x.s45);
            x += (T8)(zero.lo, x.s3333);
            vstore8((exclusive ? (T8)(zero.s0, x.s012, x.s3456) : x) + sum + carry, 0, target + i);
            sum += x.s77777777;
        }
        T before = sum.s0;
        for (; i < end; i++) {
            T after = before + source[i];
            target[i] = (exclusive ? before : after) + carry;
            before = after;
        }
        T next = carry + before;
#if KIND == FLOAT
        // What the carry has no room for starts the next block's sum, as in Kahan's method.
        lost = isfinite(next) ? before - (next - carry) : 0;
#endif
        carry = next;
    }
}
