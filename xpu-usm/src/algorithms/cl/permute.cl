// Gathers, or with SCATTER scatters, `len` words. An index that is not below `bound` moves nothing, and sets `fault`.

#define Index BITS(INDEX_BYTES)
#define HAS_OWNERS (SCATTER && ELEMENT_WORDS > 1)

// A negative index becomes one past any end.
INLINE ulong position(Index index) {
    return INDEX_SIGNED && INDEX_BYTES == 4 ? (ulong)(long)(int)index : index;
}

#if HAS_OWNERS
// Leaves, at each place that one of the `len` indices names, the number of one such index.
KERNEL void claim(global const Index* indices, ulong indices_skip, ulong len, ulong span, ulong bound,
                  volatile global ulong* owners) {
    for (ulong i = FIRST + ITEM, end = END; i < end; i += GROUP) {
        ulong index = position(indices[indices_skip + i]);
        if (index < bound) owners[index] = i;
    }
}
#endif

KERNEL void permute(global const Word* source, ulong source_skip, global Word* target, ulong target_skip,
                    global const Index* indices, ulong indices_skip, ulong len, ulong span, ulong bound,
                    global const ulong* owners, volatile global uint* fault) {
    bool has_failed = false;
    for (ulong i = FIRST + ITEM, end = END; i < end; i += GROUP) {
        ulong element = i / ELEMENT_WORDS, index = position(indices[indices_skip + element]);
        ulong other = index * ELEMENT_WORDS + i % ELEMENT_WORDS;
        if (index >= bound) {
            has_failed = true;
        } else if (!SCATTER) {
            target[target_skip + i] = source[source_skip + other];
        } else if (!HAS_OWNERS || owners[index] == element) {
            // Without owners, equal indices meet here. One aligned store leaves one of their values, and nothing reads it.
            ((volatile global Word*)target)[target_skip + other] = source[source_skip + i];
        }
    }
    if (has_failed && fault) *fault = 1;
}
