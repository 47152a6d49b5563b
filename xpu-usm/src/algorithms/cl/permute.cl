// Gathers, or with SCATTER scatters, `len` elements. An index that is not below `bound` moves nothing, and lowers
// `fault` to its own place, or to the last that `fault` can name.

#define Index BITS(INDEX_BYTES)

KERNEL void permute(global const T* source, ulong source_skip, global T* target, ulong target_skip,
                    global const Index* indices, ulong indices_skip, ulong len, ulong span, ulong bound,
                    global uint* fault) {
    ulong first_fault = ULONG_MAX;
    for (ulong i = FIRST + ITEM, end = END; i < end; i += GROUP) {
        ulong index = indices[indices_skip + i];
        if (index >= bound) {
            first_fault = min(first_fault, i);
        } else if (SCATTER) {
            // Equal indices meet here. One aligned store leaves one of their values, and nothing reads it.
            ((volatile global T*)target)[target_skip + index] = source[source_skip + i];
        } else {
            target[target_skip + i] = source[source_skip + index];
        }
    }
    if (first_fault != ULONG_MAX) atomic_min(fault, (uint)min(first_fault, (ulong)UINT_MAX - 1));
}
