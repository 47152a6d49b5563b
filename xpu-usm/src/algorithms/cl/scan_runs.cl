// Each work-item scans `span` elements, starting from its element of `carries`, or from 0 without those.
// Without a source the scan is in place.

#define T8 JOIN(T, 8)

KERNEL void scan(global const T* source, ulong source_skip, global T* target, ulong target_skip, ulong len, ulong span,
                 uint exclusive, global const T* carries) {
    target += target_skip;
    source = source ? source + source_skip : target;
    ulong i = FIRST, end = END;
    // The carry stays apart from the run's own sum, so that small floats are not lost against a large one.
    T carry = carries ? carries[get_group_id(0)] : (T)0;
    T8 sum = 0;
    const T8 zero = 0;
    for (; i + 8 <= end; i += 8) {
        T8 x = vload8(0, source + i);
        x += (T8)(zero.s0, x.s012, zero.s0, x.s456);
        x += (T8)(zero.s01, x.s01, zero.s01, x.s45);
        x += (T8)(zero.lo, x.s3333);
        vstore8((exclusive ? (T8)(zero.s0, x.s012, x.s3456) : x) + sum + carry, 0, target + i);
        sum += x.s77777777;
    }
    for (T before = sum.s0; i < end; i++) {
        T after = before + source[i];
        target[i] = (exclusive ? before : after) + carry;
        before = after;
    }
}
