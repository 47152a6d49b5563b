// A stable partition must know how many elements are chosen before it can place the first of the rest. So `mark` packs
// the flags into bits and counts them, the host scans the counts, and `place` moves the elements. No group waits for
// another, and the flags are read once, so the counts cannot disagree with the bits.

#define Item BITS(ITEM_BYTES)

// A bit for each of four bytes that is not 0.
INLINE uint pack_4(uint bytes) {
    return ((((bytes & 0x7f7f7f7f) + 0x7f7f7f7f) | bytes) & 0x80808080) * 0x00204081 >> 28;
}

INLINE uint pack_16(uint4 bytes) {
    return pack_4(bytes.x) | pack_4(bytes.y) << 4 | pack_4(bytes.z) << 8 | pack_4(bytes.w) << 12;
}

// The bits of the 32 flags from `first` on. Those past the end are 0.
INLINE uint pack(global const uchar* flags, ulong first, ulong len) {
    if (first + 32 <= len) {
        global const uchar* own = flags + first;
        global const uint4* vectors = (global const uint4*)own;
        if (IS_ALIGNED(flags)) return pack_16(vectors[0]) | pack_16(vectors[1]) << 16;
        return pack_16(as_uint4(vload16(0, own))) | pack_16(as_uint4(vload16(1, own))) << 16;
    }
    uint word = 0;
    for (uint i = 0; first + i < len; i++) word |= (uint)(flags[first + i] != 0) << i;
    return word;
}

#if GROUP == 1
KERNEL void mark(global const uchar* flags, ulong skip, ulong len, ulong span, global uint* marks,
                 global ulong* counts) {
    ulong count = 0;
    for (ulong i = FIRST, end = END; i < end; i += 32) count += popcount(marks[i / 32] = pack(flags + skip, i, len));
    counts[get_group_id(0)] = count;
}

KERNEL void place(global const Item* source, ulong source_skip, global Item* target, ulong target_skip, ulong len,
                  ulong span, global const uint* marks, global const ulong* starts, ulong chosen, uint keep_rest) {
    source += source_skip;
    target += target_skip;
    ulong front = starts[get_group_id(0)], back = chosen + FIRST - front;
    for (ulong first = FIRST, end = END; first < end; first += 32) {
        uint word = marks[first / 32], rest = keep_rest ? ~word & UINT_MAX >> (32 - min(end - first, 32ul)) : 0;
        for (; word; word &= word - 1) target[front++] = source[first + 31 - clz(word & -word)];
        for (; rest; rest &= rest - 1) target[back++] = source[first + 31 - clz(rest & -rest)];
    }
}
#else
// A group has one tile, with a word of marks for each work-item.
#define TILE (GROUP * 32)

KERNEL void mark(global const uchar* flags, ulong skip, ulong len, ulong span, global uint* marks,
                 global ulong* counts) {
    local uint room[SCAN_ROOM];
    ulong own = (ulong)get_group_id(0) * GROUP + ITEM;
    uint word = marks[own] = pack(flags + skip, own * 32, len), total;
    scan_group(popcount(word), &total, room);
    if (ITEM == 0) counts[get_group_id(0)] = total;
}

KERNEL void place(global const Item* source, ulong source_skip, global Item* target, ulong target_skip, ulong len,
                  ulong span, global const uint* marks, global const ulong* starts, ulong chosen, uint keep_rest) {
    local uint room[SCAN_ROOM];
    local uint2 words[GROUP];
    local Item stage[TILE];
    ulong first = (ulong)get_group_id(0) * TILE, start = starts[get_group_id(0)];
    uint count = min(len - first, (ulong)TILE), word = marks[first / 32 + ITEM], total;
    source += source_skip + first + ITEM;
    Item items[32];
    UNROLL for (uint r = 0; r < 32; r++) items[r] = r * GROUP + ITEM < count ? source[r * GROUP] : 0;
    words[ITEM] = (uint2)(word, scan_group(popcount(word), &total, room));
    SYNC_GROUP();

    // The tile is partitioned in local memory first, so that each side goes out in whole cache lines.
    uint bit = 1u << ITEM % 32, kept = keep_rest ? count : total;
    UNROLL for (uint r = 0; r < 32; r++) {
        uint2 own = words[r * (GROUP / 32) + ITEM / 32];
        uint before = own.y + popcount(own.x & (bit - 1));
        stage[own.x & bit ? before : total + r * GROUP + ITEM - before] = items[r];
    }
    SYNC_GROUP();
    global Item* front = target + target_skip + start;
    ulong gap = chosen + first - 2 * start - total;
    UNROLL for (uint r = 0; r < 32; r++) {
        uint i = r * GROUP + ITEM;
        if (i < kept) front[i < total ? i : gap + i] = stage[i];
    }
}
#endif
