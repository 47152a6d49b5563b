// Gathers, or with SCATTER scatters, `len` words. An index that is not below `bound` moves nothing, and sets `fault`.

#define Index BITS(INDEX_BYTES)
#define ROWS (GROUP > 1 ? 4 : 1)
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
    // Each step is taken for several words before the next begins, so that their loads overlap.
    for (ulong first = FIRST + ITEM, end = END; first < end; first += ROWS * GROUP) {
        ulong places[ROWS];
        Word words[ROWS];
        UNROLL for (uint r = 0; r < ROWS; r++) {
            places[r] = position(indices[indices_skip + min(first + r * GROUP, end - 1) / ELEMENT_WORDS]);
            has_failed |= places[r] >= bound;
        }
        UNROLL for (uint r = 0; r < ROWS; r++) {
            ulong i = min(first + r * GROUP, end - 1), other = places[r] * ELEMENT_WORDS + i % ELEMENT_WORDS;
            words[r] = places[r] < bound ? source[source_skip + (SCATTER ? i : other)] : 0;
        }
        UNROLL for (uint r = 0; r < ROWS; r++) {
            ulong i = first + r * GROUP, other = places[r] * ELEMENT_WORDS + i % ELEMENT_WORDS;
            if (i >= end || places[r] >= bound) continue;
            if (!SCATTER) {
                target[target_skip + i] = words[r];
            } else if (!HAS_OWNERS || owners[places[r]] == i / ELEMENT_WORDS) {
                // Without owners, equal indices meet here. One aligned store leaves one of their values, and nothing reads it.
                ((volatile global Word*)target)[target_skip + other] = words[r];
            }
        }
    }
    if (has_failed && fault) *fault = FAULT;
}
